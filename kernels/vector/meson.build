kernels_sources += files('scalar.c')

if host_machine.cpu_family() == 'x86_64'
  # With these GCC interleaves the polynomials of a block, which makes gelu 1.7 times as fast.
  scheduling = cc.get_supported_arguments('-fschedule-insns', '-funroll-loops')
  if get_option('b_sanitize') != 'none'
    scheduling = []
  endif
  isa_libraries += static_library('q8vector_avx2', 'avx2.c',
    c_args: ['-mavx2', '-mfma'] + scheduling,
    include_directories: kernels_includes,
    pic: true,
  )
  isa_libraries += static_library('q8vector_avx512', 'avx512.c',
    c_args: ['-mavx512bw', '-mavx512vl', '-mfma'] + scheduling,
    include_directories: kernels_includes,
    pic: true,
  )
elif host_machine.cpu_family() == 'aarch64'
  isa_libraries += static_library('q8vector_neon', 'neon.c',
    include_directories: kernels_includes,
    pic: true,
  )
endif
