kernels_sources += files('memory.c', 'status.c', 'tensor.c', 'work.c')
