server_sources += files('catalog.c', 'scan.c', 'store.c')
