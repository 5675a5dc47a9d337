kernels_sources += files('isa.c', 'memory.c', 'self_check.c', 'status.c', 'tensor.c', 'work.c')
