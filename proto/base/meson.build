proto_sources += files('element.c', 'output.c', 'slicing.c', 'text.c', 'value.c')
