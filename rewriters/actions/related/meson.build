core_sources += files(
  'fragments.c',
  'icmp_errors.c',
  'pings.c',
  'portless.c',
)
