core_sources += files(
  'clamp.c',
  'limit.c',
  'recent.c',
  'reject.c',
  'states.c',
)
