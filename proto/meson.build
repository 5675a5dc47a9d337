proto_sources = []
subdir('formats')
subdir('call')

proto_deps = [kernels_dep, dependency('jansson'), dependency('zlib'), dependency('libxxhash')]
proto_library = static_library('q8proto', proto_sources, dependencies: proto_deps)
proto_dep = declare_dependency(link_with: proto_library, dependencies: proto_deps)
