kernels_sources += files()
