/* The Dense layer of sentence-transformers, whose activation only its config.json records. */
#ifndef Q8_DENSE_H
#define Q8_DENSE_H

#include "proto/formats/read.h"

/** Writes steps into the metadata of a body that is such a layer. Any other is left alone. */
q8_status q8_dense_add_steps(q8_arena *arena, q8_bytes config, q8_body *body, q8_error *err);

#endif
