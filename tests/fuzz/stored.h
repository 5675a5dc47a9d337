/* What the targets that make calls share: small limits, and one stored model. */
#ifndef Q8_FUZZ_STORED_H
#define Q8_FUZZ_STORED_H

#include "proto/call/call.h"

const q8_runtime *fuzz_runtime(void);

/** The model "m", which has a weight "w" of [3, 2], a bias "b" and labels. */
q8_model *fuzz_stored_model(void);

/** The target v2, for any model. */
q8_status fuzz_v2_model(q8_passes *passes, const q8_model *model, q8_bytes input, q8_error *err);

/** Does what a PUT does. `*model` is NULL or holds a reference, even after a failure. */
q8_status fuzz_load_model(q8_arena *arena, q8_bytes bytes, const char *query_text, q8_model **model,
                          q8_error *err);

#endif
