core_sources += files(
  'config.c',
  'expiry.c',
  'export.c',
  'icmp_errors.c',
  'icmp_reject.c',
  'impact.c',
  'listeners.c',
  'mappings.c',
  'ownership.c',
  'packets.c',
  'pcp.c',
  'ports.c',
)
