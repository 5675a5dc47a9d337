proto_sources += files('classes.c', 'columns.c', 'labels.c', 'two_class.c')
