proto_sources += files(
  'advice.c',
  'decimal.c',
  'decimal_quick.c',
  'items.c',
  'numbers_convert.c',
  'numbers_scan.c',
  'print.c',
  'query.c',
  'read.c',
  'string.c',
  'tree.c',
  'write.c',
)
