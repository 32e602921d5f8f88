core_sources += files(
  'flows.c',
  'fragment_cache.c',
  'host_quota.c',
  'migration/creation_sites.c',
  'migration/dry_run.c',
  'migration/matching.c',
  'migration/migration.c',
  'port_bitmaps.c',
  'port_search.c',
  'reservations.c',
  'store.c',
  'tracking.c',
)
