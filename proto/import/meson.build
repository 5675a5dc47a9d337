proto_sources += files(
  'auxiliary.c',
  'checkpoint.c',
  'degenerate.c',
  'document.c',
  'doubts.c',
  'load.c',
  'metadata.c',
  'modules.c',
  'short_forms.c',
  'unused.c',
)
