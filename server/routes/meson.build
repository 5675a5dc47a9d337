server_sources += files(
  'calls.c',
  'metrics.c',
  'mistakes.c',
  'model_choice.c',
  'models.c',
  'page.c',
  'routes.c',
  'statistics.c',
  'status.c',
  'texts.c',
  'v2.c',
)
