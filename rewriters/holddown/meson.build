process_sources += files(
  'apply.c',
  'displaced.c',
  'feed.c',
  'hold_set.c',
  'holddown.c',
  'list.c',
  'log_entries.c',
  'log_reader.c',
  'log_runs.c',
  'log_scan.c',
)
