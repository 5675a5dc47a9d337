kernels_sources += files('cpu.c', 'isa.c', 'memory.c', 'self_check.c', 'status.c', 'tensor.c', 'work.c')
