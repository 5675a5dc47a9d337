kernels_sources += files('scalar.c')
