process_sources += files(
  'files.c',
  'handover.c',
  'ipfix.c',
  'lines.c',
  'log.c',
  'retention.c',
  'spare.c',
)
