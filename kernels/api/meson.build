kernels_sources += files('linear.c')
