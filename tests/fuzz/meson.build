fuzz_sources = files(
  'formats.c',
  'steps.c',
  'stored.c',
  'targets.c',
  'text_routes.c',
  'tokenizers.c',
  'v2.c',
)

test('fuzz_seeds', executable('fuzz_replay', 'replay.c', fuzz_sources, dependencies: proto_dep),
  args: meson.current_source_dir() / 'seeds',
  suite: 'proto',
  timeout: 600,
)

# Built by tests/fuzz/run, with Clang and coverage instrumentation.
if cc.get_id() == 'clang'
  executable('fuzzer', 'fuzzer.c', fuzz_sources,
    dependencies: proto_dep,
    link_args: '-fsanitize=fuzzer',
    build_by_default: false,
  )
endif
