core_sources += files(
  'edit.c',
  'fragment.c',
  'icmp_quote.c',
  'ip_options.c',
  'packet.c',
)
