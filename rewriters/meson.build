# Code that handles packets is free of DPDK, so that it also runs in the fuzzer.
core_sources = []
subdir('base')
subdir('packet')
subdir('tables')
subdir('datapath')
subdir('datapath/flow')
subdir('actions')
subdir('actions/filter')
subdir('actions/related')
subdir('carrier_nat')
subdir('conntrack')

# The process around it: devices, threads, sockets and files.
process_sources = []
subdir('io')
subdir('control')
subdir('opaque')
subdir('natlog')
subdir('holddown')

flags = ['-D_GNU_SOURCE', '-Wshadow', '-Wconversion', '-Wno-psabi']
engines = []
if host_machine.cpu_family() == 'x86_64'
  engines += static_library(
    'engine_avx2',
    ['actions/burst.c', 'conntrack/burst.c', 'datapath/fast_path.c'],
    c_args: flags + ['-mavx2', '-mbmi', '-mbmi2', '-mpopcnt', '-DCF_AVX2'],
  )
endif
core = static_library('core', core_sources, c_args: flags, link_whole: engines)

executable(
  'chainfold-rewriter',
  process_sources,
  c_args: ['-D_GNU_SOURCE', '-Wshadow', '-Wno-psabi'],
  link_with: core,
  dependencies: [dpdk, jansson, dependency('threads')],
  export_dynamic: true, # For io/af_packet.c.
  install: true,
  install_dir: package / 'bin',
)

executable(
  'fuzz-engine',
  meson.project_source_root() / 'tests/fuzz_engine.c',
  meson.project_source_root() / 'tests/fuzz_frames.c',
  meson.project_source_root() / 'tests/fuzz_tables.c',
  c_args: flags,
  link_args: '-Wl,--wrap=malloc',
  link_with: core,
  build_by_default: false,
)

executable(
  'list-actions',
  meson.project_source_root() / 'tests/list_actions.c',
  c_args: flags,
  link_with: core,
)

shared_module(
  'flow-recorder',
  meson.project_source_root() / 'tests/flow_recorder.c',
  dependencies: dpdk.partial_dependency(compile_args: true, includes: true),
  build_by_default: false,
)

shared_module(
  'nic-stand-in',
  meson.project_source_root() / 'tests/nic_stand_in.c',
  c_args: '-D_GNU_SOURCE',
  dependencies: dpdk.partial_dependency(compile_args: true, includes: true),
  build_by_default: false,
)

shared_module(
  'slow-threads',
  meson.project_source_root() / 'tests/slow_threads.c',
  c_args: '-D_GNU_SOURCE',
  build_by_default: false,
)
