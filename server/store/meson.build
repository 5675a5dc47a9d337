server_sources += files(
  'catalog.c',
  'checkpoint_parse.c',
  'checkpoint_read.c',
  'files.c',
  'folder.c',
  'modules.c',
  'scan.c',
  'source.c',
  'state_dir.c',
  'store.c',
)
