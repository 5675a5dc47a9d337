server_sources += files(
  'bounds.c',
  'check.c',
  'check_report.c',
  'expected.c',
  'progress.c',
  'reference.c',
  'report.c',
  'run.c',
)
