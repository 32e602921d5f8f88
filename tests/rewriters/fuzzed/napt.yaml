# Its first search reads only a few bytes, and is unsure of ICMP.
functions:
  nat: {napt: {address: 203.0.113.1}}
