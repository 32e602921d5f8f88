core_sources += files(
  'clamp.c',
  'limit.c',
  'no_new_flow.c',
  'recent.c',
  'reject.c',
  'states.c',
)
