server_sources += files('convert.c', 'flags.c', 'health.c', 'info.c', 'serve.c', 'server.c')
