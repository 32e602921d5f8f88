# Everything that handles packets is free of DPDK, so that it also runs in the fuzzer.
flags = ['-D_GNU_SOURCE', '-Wshadow', '-Wconversion', '-Wno-psabi']
engines = []
if host_machine.cpu_family() == 'x86_64'
  engines += static_library(
    'engine_avx2',
    'engine.c',
    c_args: flags + ['-mavx2', '-mbmi', '-mbmi2', '-DCF_AVX2'],
  )
endif
core = static_library(
  'core',
  [
    'arena.c', 'arp.c', 'catalog.c', 'classifier.c', 'classify.c', 'datagrams.c', 'edit.c', 'engine.c',
    'flows.c', 'fragment.c', 'general.c', 'icmp.c', 'next_hops.c', 'options.c',
    'packet.c', 'program.c', 'quotes.c', 'services.c', 'small_nats.c', 'tracking.c',
    'crowds.c', 'hosts.c', 'room.c',
    'makers.c', 'matching.c', 'succession.c', 'trial.c',
    'related/errors.c', 'related/fragments.c', 'related/pings.c',
    'carrier/adoption.c', 'carrier/connection.c', 'carrier/errors.c', 'carrier/expiry.c',
    'carrier/deal.c', 'carrier/fates.c', 'carrier/layout.c',
    'carrier/mappings.c', 'carrier/packets.c', 'carrier/paths.c', 'carrier/pcp.c', 'carrier/ports.c',
    'carrier/records.c', 'carrier/refusals.c',
  ],
  c_args: flags,
  link_whole: engines,
)

executable(
  'chainfold-rewriter',
  [
    'af_packet.c', 'assessing.c', 'bequeathing.c', 'capture.c', 'clock.c', 'commands.c', 'control.c', 'devices.c', 'dispatch.c',
    'inquiries.c', 'loading.c', 'main.c', 'moving.c', 'pulse.c', 'reporting.c',
    'settings.c', 'sharding.c', 'steering.c', 'worker.c',
    'log/handover.c', 'log/spare.c',
    'sweeping.c',
    'foreign/channels.c', 'foreign/lending.c',
    'held/feed.c', 'held/held.c', 'held/list.c', 'held/resting.c', 'held/runs.c', 'held/scan.c', 'held/strays.c',
    'held/entries.c', 'held/reading.c', 'held/tally.c',
    'log/files.c', 'log/ipfix.c', 'log/lines.c', 'log/log.c', 'log/retention.c',
  ],
  c_args: ['-D_GNU_SOURCE', '-Wshadow', '-Wno-psabi'],
  link_with: core,
  dependencies: [dpdk, dependency('threads')],
  export_dynamic: true, # For af_packet.c.
  install: true,
  install_dir: package / 'bin',
)

executable(
  'fuzz-engine',
  meson.project_source_root() / 'tests/fuzz_engine.c',
  c_args: flags,
  link_with: core,
  build_by_default: false,
)

shared_module(
  'flow-recorder',
  meson.project_source_root() / 'tests/flow_recorder.c',
  dependencies: dpdk.partial_dependency(compile_args: true, includes: true),
  build_by_default: false,
)
