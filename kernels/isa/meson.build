kernels_sources += files('cpu.c', 'isa.c', 'self_check.c')
