check_dep = dependency('check')

# The AVX-512, VNNI and AMX kernels again, with SIMDe in place of the instructions.
simde_kernels = static_library('simde_kernels',
  '../../kernels/gemm/amx.c',
  '../../kernels/gemm/avx_vnni.c',
  '../../kernels/gemm/avx512.c',
  '../../kernels/gemm/avx512_deep.c',
  '../../kernels/gemm/avx512_flip.c',
  '../../kernels/gemm/avx512_proof.c',
  '../../kernels/gemm/avx512_summary.c',
  '../../kernels/gemm/avx512_vnni.c',
  '../../kernels/vector/avx512.c',
  include_directories: include_directories('simde', is_system: true),
  c_args: ['-DQ8_PORTABLE_KERNELS', '-Wno-psabi', '-fwrapv'], # SIMDe wraps signed lanes
  override_options: ['optimization=2'],
  dependencies: kernels_dep,
)

gemm_rig = declare_dependency(
  link_with: static_library('gemm_rig', 'gemm_rig.c',
    link_whole: simde_kernels,
    dependencies: [check_dep, kernels_dep],
  ),
  dependencies: dependency('threads'),
)

ops_rig = declare_dependency(
  link_with: static_library('ops_rig', 'ops_rig.c', dependencies: [check_dep, kernels_dep]),
)

formats_rig = declare_dependency(
  link_with: static_library('formats_rig', 'formats_rig.c', dependencies: [check_dep, proto_dep]),
)

calls_rig = declare_dependency(
  link_with: static_library('calls_rig', 'calls_rig.c', dependencies: [check_dep, proto_dep]),
  dependencies: formats_rig,
)

# NAME is built from test_NAME.c, which defines test_suite().
kernel_suites = [
  'gemm',
  'gemm_packing',
  'gemm_proofs',
  'isa',
  'memory',
  'ops',
  'ops_plans',
  'ops_public',
  'ops_ranking',
  'passes',
  'vector',
  'vector_encoder',
  'vector_products',
  'vector_reference',
]
proto_suites = [
  'formats_files',
  'formats_json',
  'formats_numbers',
  'formats_tokenizers',
  'formats_write',
  'merging',
  'planner',
]

foreach name : kernel_suites + proto_suites
  suite = executable('test_' + name, 'test_' + name + '.c', 'suite.c',
    dependencies: [check_dep, name in kernel_suites ? kernels_dep : proto_dep] +
      (name.startswith('gemm') ? [gemm_rig] : []) +
      (name.startswith('ops') ? [ops_rig] : []) +
      (name.startswith('vector') ? [declare_dependency(link_with: simde_kernels)] : []) +
      (name.startswith('formats') ? [formats_rig] : []) +
      (name == 'merging' ? [calls_rig] : []) +
      (name == 'planner' ? [calls_rig, ops_rig] : []),
  )
  test(name, suite, timeout: 600,
    suite: [name in kernel_suites ? 'kernels' : 'proto'] + (name == 'gemm' ? ['slow'] : []),
  )
endforeach

test('cgroup', executable('test_cgroup', 'test_cgroup.c', 'suite.c',
  dependencies: [check_dep, server_dep],
), suite: 'server', timeout: 600)

test('scheduler', executable('test_scheduler', 'test_scheduler.c', 'suite.c',
  dependencies: [check_dep, server_dep, calls_rig],
), suite: 'server', timeout: 600)
