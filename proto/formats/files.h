/* The readers behind q8_read_body(). */
#pragma once

#include "proto/formats/read.h"
#include "proto/json/advice.h"

#define Q8_NPY_MAGIC "\x93NUMPY"
#define Q8_SAFETENSORS_METADATA "__metadata__"

enum { Q8_SAFETENSORS_LENGTH_BYTES = 8 };

q8_status q8_read_npy(q8_arena *arena, q8_bytes file, q8_value *out, q8_error *err);
q8_status q8_read_npz(q8_passes *passes, q8_bytes file, q8_value *out, q8_error *err);

/** The length of the header has been seen to fit. */
q8_status q8_read_safetensors(q8_passes *passes, q8_bytes file, size_t max_values, q8_body *out,
                              q8_error *err);

/** Fails, with advice, if a body that is no binary format cannot be JSON either. */
q8_status q8_refuse_foreign_body(q8_bytes body, q8_error *err);

/** Fails, with advice, if the name of a zip archive's entry gives away another kind of file. */
q8_status q8_refuse_foreign_entry(const char *name, q8_error *err);
