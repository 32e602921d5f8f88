core_sources += files(
  'catalog.c',
  'classifier/build.c',
  'classifier/columns.c',
  'classifier/destinations.c',
  'classifier/lookup.c',
  'classifier/set_rows.c',
  'drop_counts.c',
  'fast_path.c',
  'loader/lists.c',
  'loader/load.c',
  'loader/nodes.c',
  'slow_path.c',
)
