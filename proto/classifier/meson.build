proto_sources += files('classifier.c', 'columns.c', 'labels.c', 'two_class.c')
