server_deps = [
  proto_dep,
  dependency('gnutls'),
  dependency('libmicrohttpd', version: '>=0.9.73'),
  dependency('libuv'),
  dependency('threads'),
]

# A folder may use only those listed before it; scripts/lint checks that.
server_sources = []
foreach folder : ['base', 'disk', 'sched', 'store', 'http', 'ui', 'routes', 'convert', 'cli']
  subdir(folder)
endforeach

server_library = static_library('q8server', server_sources, dependencies: server_deps)
server_dep = declare_dependency(link_with: server_library, dependencies: server_deps)

q8d_main = files('cli/main.c')
q8d = executable('q8d', q8d_main, dependencies: server_dep, install: true)

install_man(configure_file(input: 'q8d.1.in', output: 'q8d.1', configuration: {
  'version': meson.project_version(),
  'datadir': get_option('prefix') / get_option('datadir'),
}))
configure_file(input: 'q8d.service.in', output: 'q8d.service',
  configuration: {'bindir': get_option('prefix') / get_option('bindir')},
  install_dir: 'lib/systemd/system', # not libdir, which may name an architecture
)

# xxHash is compiled in, so its notice is the first comment of the very header that is used.
xxhash_header = dependency('libxxhash').get_variable(pkgconfig: 'includedir') / 'xxhash.h'
configure_file(input: 'NOTICES.in', output: 'NOTICES',
  configuration: {
    'version': meson.project_version(),
    'xxhash': import('fs').read(xxhash_header).split('*/')[0] + '*/',
  },
  install_dir: get_option('datadir') / 'doc/q8d',
)
