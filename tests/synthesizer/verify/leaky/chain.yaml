functions:
  fw:
    firewall:
      inbound:
        rules:
          - deny tcp any any eq 23
          - deny udp any eq 11211 any
          - deny udp any any range 135 139
          - permit tcp any any eq 22 established
          - deny tcp any any eq 22
          - permit ip any any
