# An edge built from an operator's own files, with no Click.
#
#   customers, 10.0.0.0/8 -- firewall -- router -- NAPT, 203.0.113.1 -- the Internet

functions:
  fw:
    firewall:
      outbound: {file: edge.cfg, interface: GigabitEthernet0/1}
      inbound: {file: edge.cfg, interface: GigabitEthernet0/1}
  rt:
    router:
      interfaces:
        inside: {address: 10.0.0.1/24, aliases: eth0}
        outside:
          address: 203.0.113.1/24
          aliases: eth1
          neighbours: {203.0.113.2: "02:00:00:00:03:02"}
      routes: {file: routes.txt}
  nat:
    napt: {address: 203.0.113.1}

lab: {inside: 10.0.0.2, outside: 203.0.113.2}

assertions:
  no inside address leaves:
    never: {to: outside, leaving: src net 10.0.0.0/8}
  nothing from outside reaches SSH:
    never: {from: outside, to: inside, leaving: dst net 10.0.0.0/8 and tcp dst port 22}
    except: replies
