process_sources += files(
  'af_packet.c',
  'capture.c',
  'clock.c',
  'devices.c',
  'dispatch.c',
  'lcore.c',
  'lcore_tasks.c',
  'links.c',
  'main.c',
  'rte_flow.c',
  'settings.c',
  'transmit.c',
)
