process_sources += files(
  'cmd_assess.c',
  'cmd_inspect.c',
  'cmd_migrate.c',
  'cmd_program.c',
  'cmd_shards.c',
  'commands.c',
  'core_jobs.c',
  'flow_migration.c',
  'heartbeat.c',
  'socket.c',
  'stats_json.c',
)
