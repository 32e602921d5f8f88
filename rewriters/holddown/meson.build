process_sources += files(
  'entries.c',
  'feed.c',
  'holddown.c',
  'list.c',
  'reading.c',
  'resting.c',
  'runs.c',
  'scan.c',
  'strays.c',
  'tally.c',
)
