kernels_sources += files(
  'activation.c',
  'choose_qparams.c',
  'conv.c',
  'layout.c',
  'linear.c',
  'normalize.c',
  'prepare.c',
  'quantize.c',
  'range_add.c',
  'sum.c',
  'table.c',
  'top_k.c',
)
