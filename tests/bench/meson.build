# The loops that tests/bench/run times. They are built with the tests so that they cannot rot.
shared_module('bench',
  'elementwise.c',
  'gemm.c',
  'machine.c', 'precision.c',
  dependencies: kernels_dep,
)

executable('json_speed', 'json_speed.c', dependencies: [proto_dep, check_dep])
