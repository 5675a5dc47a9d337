kernels_sources += files('compact.c', 'compile.c', 'graph.c', 'plan.c', 'signature.c')
