proto_sources += files(
  'constants.c',
  'elementwise.c',
  'file.c',
  'fuse.c',
  'graph.c',
  'indexing.c',
  'layers.c',
  'ml.c',
  'node.c',
  'operators.c',
  'patterns.c',
  'quantized.c',
  'reductions.c',
  'refusals.c',
  'shapes.c',
  'translate.c',
  'write.c',
)

proto_sources += custom_target(
  'onnx_schema',
  input: 'schema.proto',
  output: ['schema.pb-c.c', 'schema.pb-c.h'],
  command: [
    find_program('protoc-c', native: true),
    '--proto_path=@CURRENT_SOURCE_DIR@',
    '--c_out=@OUTDIR@',
    '@INPUT@',
  ],
)
