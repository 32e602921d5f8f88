project(
  'chainfold',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>=1.1',
  default_options: ['c_std=gnu11', 'warning_level=2', 'buildtype=release'],
)

python = import('python').find_installation(pure: false)
package = python.get_install_dir() / 'chainfold'

if get_option('in_place')
  # Python finds the package in the checkout, whose chainfold/ folder links to the others.
  pointer = configure_file(output: 'chainfold.pth', command: ['echo', meson.project_source_root()], capture: true)
  install_data(pointer, install_dir: python.get_install_dir())
else
  install_data('chainfold/__init__.py', 'chainfold/__main__.py', install_dir: package)
  foreach folder : ['agent', 'cli', 'common', 'controller', 'examples', 'p4src', 'synthesizer', 'topologies']
    caches = run_command('find', folder, '-name', '__pycache__', '-printf', '%P ', check: true)
    install_subdir(folder, install_dir: package, exclude_directories: caches.stdout().split())
  endforeach
endif

# Without DPDK or a C compiler the package still installs, and compiles chains.
has_compiler = add_languages('c', native: false, required: get_option('rewriter'))
dpdk = dependency('libdpdk', version: '>=22.11', include_type: 'system', required: get_option('rewriter'))
jansson = dependency('jansson', version: '>=2.11', required: get_option('rewriter'))
if has_compiler and dpdk.found() and jansson.found()
  subdir('workers')
  subdir('rewriters')
  subdir('benchmarks')
else
  warning('DPDK, jansson or a C compiler is missing, so the rewriter is left out.')
endif
