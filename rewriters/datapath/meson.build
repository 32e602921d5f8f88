core_sources += files(
  'catalog.c',
  'classifier/build.c',
  'classifier/lookup.c',
  'fast_path.c',
  'program.c',
  'slow_path.c',
)
