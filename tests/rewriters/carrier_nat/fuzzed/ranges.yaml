functions:
  nat:
    carrier_nat:
      subscribers: 10.0.0.0/29
      pool: 203.0.113.1
      ports: 1024-1151
      deterministic: {dynamic_factor: 2}
      block: 4
      shards: 2
      exempt: 198.51.100.3
  fw:
    firewall:
      outbound: {rules: [deny udp any any eq 1026, permit ip any any]}
