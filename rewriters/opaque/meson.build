process_sources += files(
  'channels.c',
  'offload.c',
)
