functions:
  rt:
    router:
      interfaces:
        inside: {address: 10.0.0.1/24, mtu: 576}
        outside: {address: 198.51.100.1/24, mtu: 600}
      routes: [default 198.51.100.2]
  nat:
    carrier_nat:
      subscribers: 10.0.0.0/24
      pool: 203.0.113.1
      ports: 1024-1055
      block: 2
      shards: 2
      filtering: address_dependent
      one_to_one: {10.0.0.3: 203.0.113.2}
