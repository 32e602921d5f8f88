# The fuzzer's addresses are in 10.0.0.0/24 and at 203.0.113.1. Here ports and quotas soon run out.
functions:
  nat:
    carrier_nat:
      subscribers: 10.0.0.0/24
      pool: 203.0.113.1
      ports: 1024-1031
      quotas: {ports: 3, sessions: 6, rate: 20}
      unsolicited_syn: unreachable
      mss: 536
      forwards: [{public: "203.0.113.1:1025", to: "10.0.0.3:1024"}]
