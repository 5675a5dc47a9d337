kernels_includes = include_directories('../include', '..')
libm = cc.find_library('m', required: false)

# Each folder adds its portable sources, and one library for each instruction set, so that only
# those files are compiled with that set's flags. A folder may use only those listed before it.
kernels_sources = []
isa_libraries = []
foreach folder : ['base', 'vector', 'gemm', 'isa', 'op_support', 'ops', 'graph', 'api']
  subdir(folder)
endforeach

kernels_library = static_library('q8kernels', kernels_sources,
  include_directories: kernels_includes,
  link_whole: isa_libraries,
  dependencies: libm,
  pic: true,
)
kernels_dep = declare_dependency(
  include_directories: kernels_includes,
  link_with: kernels_library,
  dependencies: libm,
)

# Symbols are hidden by default, so the shared library exports only what include/q8 marks Q8_API.
libq8 = both_libraries('q8',
  link_whole: kernels_library,
  dependencies: libm,
  version: meson.project_version(),
  install: true,
)
install_subdir('../include/q8', install_dir: get_option('includedir'))
import('pkgconfig').generate(libq8, description: 'Exact int8 linear layers for CPUs')
