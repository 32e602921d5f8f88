core_sources += files(
  'actions.c',
  'arp.c',
  'icmp.c',
  'icmp_and_address_nat.c',
  'neighbour.c',
)
