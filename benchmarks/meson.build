tool_flags = ['-D_GNU_SOURCE', '-Wshadow', '-Wno-psabi']
shared_module(
  'tap',
  'tap.c',
  c_args: tool_flags,
  include_directories: '../rewriters',
  # It uses the DPDK of the program that it is loaded into.
  dependencies: [dpdk.partial_dependency(compile_args: true, includes: true), dependency('threads')],
  build_by_default: false,
)
shared_module('late-tap', 'late_tap.c', c_args: tool_flags, build_by_default: false)
executable('yardstick', 'yardstick.c', c_args: tool_flags, dependencies: dpdk, build_by_default: false)
executable(
  'ring',
  ['bare_wake_up.c', 'ring.c'],
  c_args: tool_flags,
  include_directories: '../rewriters',
  dependencies: [dpdk, worker],
  build_by_default: false,
)
