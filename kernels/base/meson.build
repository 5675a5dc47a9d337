kernels_sources += files(
  'cpu.c',
  'isa.c',
  'memory.c',
  'names.c',
  'self_check.c',
  'status.c',
  'tensor.c',
  'words.c',
  'work.c',
)
