proto_sources += files()
