check_dep = dependency('check')

# NAME is built from test_NAME.c, which defines test_suite().
kernel_suites = [
  'memory',
  'vector_reference',
  'work',
]
proto_suites = [
]

foreach name : kernel_suites + proto_suites
  suite = executable('test_' + name, 'test_' + name + '.c', 'main.c',
    dependencies: [check_dep, name in kernel_suites ? kernels_dep : proto_dep],
  )
  test(name, suite, suite: name in kernel_suites ? 'kernels' : 'proto', timeout: 600)
endforeach
