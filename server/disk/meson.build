server_sources += files('checkpoint.c', 'files.c', 'folder.c', 'source.c', 'state_dir.c')
