functions:
  fw:
    firewall:
      outbound:
        rules:
          - deny ip 10.66.0.0 0.0.255.255 any
          - deny tcp any range 1 40 any
          - permit ip any any
  lb:
    load_balancer:
      address: 192.0.2.80
      protocol: tcp
      port: 80
      backends: [172.16.0.11, "172.16.0.12:8080", 172.16.0.13]
