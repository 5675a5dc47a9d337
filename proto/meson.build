# A folder may use only those listed before it; scripts/lint checks that.
proto_sources = []
foreach folder : ['base', 'json', 'formats', 'text', 'classifier', 'model', 'onnx', 'import', 'call', 'api']
  subdir(folder)
endforeach

openapi_text = import('fs').read('openapi.json')
proto_sources += configure_file(
  input: 'openapi.c.in',
  output: 'openapi.c',
  configuration: {
    'TEXT': openapi_text.replace('\\', '\\\\').replace('"', '\\"').replace('\n', '\\n'),
  },
)

proto_deps = [
  kernels_dep,
  dependency('jansson'),
  dependency('libprotobuf-c'),
  dependency('libxxhash'),
  dependency('nettle'),
  dependency('zlib'),
  cc.find_library('unistring', has_headers: 'unistr.h'),
]
proto_library = static_library('q8proto', proto_sources, dependencies: proto_deps)
proto_dep = declare_dependency(link_with: proto_library, dependencies: proto_deps)
