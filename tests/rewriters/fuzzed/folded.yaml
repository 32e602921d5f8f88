# The fuzzer's addresses, through a NAPT and a load balancer that share their flow entries.
functions:
  nat:
    napt: {address: 203.0.113.1, ports: 1025-1040, forwards: [{port: 1024, to: 10.0.0.3}]}
  lb:
    load_balancer: {address: 198.51.100.2, backends: [10.0.0.2, 10.0.0.3]}
