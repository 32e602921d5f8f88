core_sources += files(
  'arp.c',
  'burst.c',
  'frame.c',
  'icmp.c',
  'icmp_and_address_nat.c',
  'ip.c',
  'neighbour.c',
  'route.c',
  'table.c',
)
