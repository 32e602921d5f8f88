# The inbound rules read inside addresses and ports, which a reply shows only after its lookup.
functions:
  fw:
    firewall:
      outbound:
        rules:
          - deny tcp any any range 135 139
          - deny ip 10.7.0.0 0.0.255.255 any
          - permit ip 10.0.0.0 0.255.255.255 any
      inbound:
        rules:
          - permit tcp host 198.51.100.9 eq 443 10.9.0.0 0.0.255.255
          - deny ip any 10.9.0.0 0.0.255.255
          - deny udp any any range 5000 5100
          - deny tcp any 10.6.0.0 0.1.255.255
          - permit ip any 10.0.0.0 0.255.255.255
  rt:
    router:
      routes: [10.0.0.0/8 inside, default outside]
  nat:
    napt: {address: 203.0.113.1}
