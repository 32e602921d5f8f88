# An ISP's edge with two upstreams, whose routes come by BGP. `chainfold edge` runs it, with the
# routing daemons and the neighbours that the other files here configure.
sets:
  hostile: {members: [198.18.0.0/15]}  # `chainfold set` adds more, with no compile.

functions:
  fw:
    firewall:
      outbound:
        rules:
          - deny ip any set hostile
          - deny tcp any any eq smtp
          - permit ip 100.64.0.0/10 any
      inbound:
        rules:
          - deny ip set hostile any
          - deny tcp any any eq 445
          - permit ip any any
  access:
    router:
      interfaces:
        inside: {address: 100.64.0.1/10}
        outside: {address: 10.255.0.1/30, neighbours: {10.255.0.2: "02:00:0a:ff:00:02"}}
      routes: [default 10.255.0.2]
  nat:
    carrier_nat: {subscribers: 100.64.0.0/10, pool: 203.0.113.0/30}
  border:
    router:
      live: {}  # It takes its routes from the daemons, and offers them the pool.
      interfaces:
        inside: {address: 10.255.0.2/30, neighbours: {10.255.0.1: "02:00:0a:ff:00:01"}}
        up1: {address: 192.0.2.2/30, twin: up1}
        up2: {address: 192.0.2.6/30, twin: up2}

links:
  - [fw.outside, access.inside]
  - [access.outside, nat.inside]
  - [nat.outside, border.inside]

assertions:
  no subscriber is seen untranslated on up1:
    never: {from: inside, to: up1, leaving: src net 100.64.0.0/10}
  no subscriber is seen untranslated on up2:
    never: {from: inside, to: up2, leaving: src net 100.64.0.0/10}

lab:
  inside: [100.64.0.2, 100.64.0.3]
  up1: 192.0.2.1
  up2: 192.0.2.5
