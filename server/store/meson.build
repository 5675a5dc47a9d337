server_sources += files(
  'catalog.c',
  'checkpoint_parse.c',
  'checkpoint_read.c',
  'dense.c',
  'files.c',
  'folder.c',
  'scan.c',
  'source.c',
  'state_dir.c',
  'store.c',
)
