server_sources += files('check.c', 'float_layers.c', 'progress.c', 'report.c')
