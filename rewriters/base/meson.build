core_sources += files(
  'arena.c',
)
