server_sources += files(
  'calls.c',
  'metrics.c',
  'mistakes.c',
  'models.c',
  'routes.c',
  'statistics.c',
  'status.c',
  'v2.c',
)
