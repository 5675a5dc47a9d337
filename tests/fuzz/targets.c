#include "targets.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

const fuzz_target fuzz_targets[] = {
    {"inflate", .run = fuzz_inflate}, {"json", .run = fuzz_json},
    {"npy", .run = fuzz_npy},         {"npz", .run = fuzz_npz},
    {"numbers", .run = fuzz_numbers}, {"onnx", .run = fuzz_onnx, .fails_allocations = true},
    {"query", .run = fuzz_query},     {"safetensors", .run = fuzz_safetensors},
    {"steps", .run = fuzz_steps},     {"text_routes", .run = fuzz_text_routes},
    {"texts", .run = fuzz_texts},     {"tokenizer", .run = fuzz_tokenizer},
    {"v2", .run = fuzz_v2},           {0},
};

q8_status fuzz_run(const fuzz_target *target, q8_bytes input, q8_error *err)
{
    q8_arena arena = {.limit = 32 << 20, .limit_name = "the fuzzer's limit"};
    q8_passes passes = {.arena = &arena};
    *err = (q8_error){0};
    const q8_status status = target->run(&passes, input, err);
    q8_arena_release(&arena);
    if (status != Q8_OK && (err->status != status || !*err->message))
        fuzz_fail("%s came without its message", q8_status_name(status));
    return status;
}

void fuzz_fail(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vfprintf(stderr, format, args);
    va_end(args);
    fputc('\n', stderr);
    abort();
}
