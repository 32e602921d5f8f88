# A chain: inside -- firewall -- router -- NAPT -- outside
#
#   chainfold compile chain.yaml --target ovs -o out
#   chainfold trace chain.yaml inside 'tcp 10.0.0.5:1234 > 198.51.100.7:443'
#
# Paths are relative to this file.
version: 1

# Functions are joined in this order, each one's outside to the next one's inside.
functions:
  fw:
    firewall:
      # The first rule that matches decides, and a packet that matches none is dropped.
      outbound:
        rules:
          - deny tcp any any eq smtp
          - permit ip 10.0.0.0 0.255.255.255 any
      # To let in only replies:
      # inbound: {rules: ["permit ip any any state established,related"]}
      # Or take the rules from a file. A direction with no filter passes everything.
      # inbound: {file: router.cfg, acl: "101"}
      # inbound: {file: rules.v4, chain: FORWARD}

  rt:
    router:
      # With addresses, it answers ARP and ping, and finds its next hops by ARP.
      # interfaces:
      #   inside: {address: 10.0.0.1/24}
      #   outside: {address: 203.0.113.1/24, mac: "02:00:00:00:00:01"}
      # Or routes: {file: routes.txt}, with a list, `ip route` output or an IOS configuration.
      routes:
        - 10.0.0.0/8 inside
        - 192.168.0.0/16 drop
        - default outside

  nat:
    napt: {address: 203.0.113.1, ports: 1024-65535}

  # For an ISP's subscribers, in place of the napt:
  # nat: {carrier_nat: {subscribers: 10.0.0.0/8, pool: 203.0.113.0/30, block: 256}}
  # lb: {load_balancer: {address: 192.0.2.80, port: 80, backends: [172.16.0.11, 172.16.0.12]}}
  # own: {click: {file: own.click, inside: eth0, outside: eth1}}
  # What cannot be synthesized, on two switch ports or as a worker beside each rewriter:
  # box: {opaque: {}}
  # ids: {opaque: {worker: matcher, fail: closed}}

# For any other shape, list every link. A device that is in no link is a port of the chain.
# links:
#   - [fw.outside, rt.inside]
#   - [rt.outside, nat.inside]

# Other names for ports.
# ports: {lan: fw.inside, wan: nat.outside}

# What must never get through. Each compile proves it, or shows a packet.
assertions:
  no inside address leaves:
    never: {to: nat.outside, leaving: src net 10.0.0.0/8}

# The addresses of the hosts in `chainfold lab`.
lab:
  fw.inside: 10.0.0.2
  nat.outside: 203.0.113.2
