core_sources += files(
  'burst.c',
  'config.c',
  'connections.c',
  'export.c',
  'fragments.c',
  'keys.c',
  'packets.c',
  'reflexive.c',
  'tcp.c',
  'tcp_windows.c',
)
