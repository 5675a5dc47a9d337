kernels_sources += files('memory.c', 'names.c', 'passes.c', 'status.c', 'tensor.c', 'words.c')
