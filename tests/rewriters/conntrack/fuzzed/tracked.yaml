functions:
  fw:
    firewall:
      connections: {timeouts: {udp: 5, udp_stream: 20, tcp_established: 400}}
      outbound: {rules: ["permit ip any any state new,established"]}
      inbound: {rules: ["permit ip any any state new,established,related"]}
  reflexive:
    firewall:
      outbound: {rules: ["permit ip any any reflect sessions timeout 30"]}
      inbound: {rules: ["evaluate sessions", "permit ip host 198.51.100.2 any"]}
