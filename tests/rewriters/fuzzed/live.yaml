# The fuzzer's addresses, through two address sets and a router with live routes.
sets:
  bad: {}
  known: {}
functions:
  fw:
    firewall:
      outbound: {rules: ["deny tcp set bad any", "deny udp set known set bad", "permit ip any any"]}
      inbound: {rules: ["permit ip set known any", "deny ip any set bad", "permit ip any any"]}
  rt:
    router:
      live: {}
      interfaces:
        inside: {address: 10.0.0.1/24, mtu: 576}
        up1: {address: 198.51.100.1/24, neighbours: {198.51.100.9: "02:00:00:00:00:09"}}
        up2: {address: 192.0.2.1/24}
      routes: [default 198.51.100.2]
links: [[fw.outside, rt.inside]]
