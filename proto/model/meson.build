proto_sources += files(
  'describe.c',
  'input_types.c',
  'model.c',
  'model_file.c',
  'notes.c',
  'steps.c',
  'text_model.c',
)
