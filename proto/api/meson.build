proto_sources += files(
  'native.c',
  'native_run.c',
  'op_list.c',
  'v2_classes.c',
  'v2_describe.c',
  'v2_reply.c',
  'v2_request.c',
)
