/* To add a target, give it a function, an entry in targets.c and a folder in seeds/. */
#ifndef Q8_FUZZ_TARGETS_H
#define Q8_FUZZ_TARGETS_H

#include "proto/formats/read.h"

/** Parses the input and uses the result. A refusal is a status; a broken promise is fuzz_fail(). */
typedef q8_status fuzz_fn(q8_passes *passes, q8_bytes input, q8_error *err);

fuzz_fn fuzz_json, fuzz_numbers, fuzz_npy, fuzz_npz, fuzz_safetensors, fuzz_query, fuzz_inflate;
fuzz_fn fuzz_onnx, fuzz_steps, fuzz_text_routes, fuzz_texts, fuzz_tokenizer, fuzz_v2;

typedef struct {
    const char *name;
    fuzz_fn *run;
    bool fails_allocations; /* the replay of a seed fails each of its allocations in turn */
} fuzz_target;

/** Ends with a NULL name. */
extern const fuzz_target fuzz_targets[];

/** Runs one input in an arena of its own, with a limit. */
q8_status fuzz_run(const fuzz_target *target, q8_bytes input, q8_error *err);

_Noreturn void fuzz_fail(const char *format, ...) Q8_PRINTF(1);

#endif
