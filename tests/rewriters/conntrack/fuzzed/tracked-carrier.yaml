functions:
  fw:
    firewall:
      connections: {windows: liberal}
      inbound: {rules: ["permit ip any any state established,related"]}
  nat: {carrier_nat: {subscribers: 10.0.0.0/24, pool: 203.0.113.1/32}}
