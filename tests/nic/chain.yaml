# A carrier NAT behind a router, on links that take jumbo frames.
functions:
  rt:
    router:
      interfaces:
        inside: {address: 100.64.0.1/10}
        outside: {address: 198.51.100.1/24}
  nat:
    carrier_nat: {subscribers: 100.64.0.0/10, pool: 203.0.113.0/30}
