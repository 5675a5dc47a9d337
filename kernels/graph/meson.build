kernels_sources += files('check.c', 'columns.c', 'compact.c', 'graph.c', 'plan.c', 'prepare.c', 'two_class.c')
