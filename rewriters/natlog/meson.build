process_sources += files(
  'disk.c',
  'files.c',
  'ipfix.c',
  'lines.c',
  'log.c',
  'retention.c',
  'spare.c',
)
