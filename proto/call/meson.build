proto_sources += files('bind.c', 'call.c', 'merge.c', 'pieces.c', 'texts.c')
