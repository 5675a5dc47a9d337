kernels_sources += files('memory.c', 'names.c', 'status.c', 'tensor.c', 'words.c', 'work.c')
