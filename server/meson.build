server_deps = [
  proto_dep,
  dependency('gnutls'),
  dependency('libmicrohttpd', version: '>=0.9.73'),
  dependency('libuv'),
]

server_library = static_library('q8server',
  'heap.c',
  'log.c',
  'machine.c',
  'server.c',
  'usage.c',
  'cli/convert.c',
  'cli/flags.c',
  'cli/health.c',
  'cli/info.c',
  'cli/serve.c',
  'convert/check.c',
  'convert/float_layers.c',
  'convert/progress.c',
  'convert/report.c',
  'http/access.c',
  'http/body.c',
  'http/calls.c',
  'http/connection.c',
  'http/http.c',
  'http/keys.c',
  'http/linger.c',
  'http/metrics.c',
  'http/models.c',
  'http/record.c',
  'http/request.c',
  'http/response.c',
  'http/routes.c',
  'http/statistics.c',
  'http/status.c',
  'http/v2.c',
  'sched/batch.c',
  'sched/job.c',
  'sched/sched.c',
  'store/catalog.c',
  'store/checkpoint_parse.c',
  'store/checkpoint_read.c',
  'store/dense.c',
  'store/files.c',
  'store/folder.c',
  'store/scan.c',
  'store/source.c',
  'store/state_dir.c',
  'store/store.c',
  dependencies: server_deps,
)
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
