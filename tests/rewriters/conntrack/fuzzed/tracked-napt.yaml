functions:
  fw:
    firewall:
      connections: {capacity: 24, timeouts: {udp: 5, udp_stream: 20, tcp_established: 400}}
      outbound:
        rules:
          - deny udp any any eq 1026
          - permit ip any any state new,established,related
      inbound:
        rules:
          - permit ip any any state established,related
          - permit tcp any any eq 1025
  nat: {napt: {address: 203.0.113.1, ports: 1024-1100}}
