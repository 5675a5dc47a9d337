proto_sources += files('element.c', 'members.c', 'output.c', 'slicing.c', 'text.c')
