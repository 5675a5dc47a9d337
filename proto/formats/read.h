/* Bytes to values. The bytes must outlive the values and their tensors, and are never changed. */
#pragma once

#include "proto/formats/values.h"
#include "proto/json/read.h"

typedef enum {
    Q8_FORMAT_JSON,
    Q8_FORMAT_NPY,
    Q8_FORMAT_NPZ,
    Q8_FORMAT_SAFETENSORS,
    Q8_FORMAT_RAW,
    Q8_FORMAT_ONNX,
} q8_format;

/**
 * Recognises a body from its first `have` bytes and its whole `size`: the .npy and .npz magic, a
 * safetensors header length that fits, the first fields of an ONNX model, and otherwise JSON. Eight
 * bytes are enough.
 */
q8_format q8_sniff(const void *start, size_t have, size_t size);

typedef struct {
    q8_format format;
    q8_value root;     /* any JSON value; the BINARY of a .npy; else an OBJECT of BINARY members */
    q8_value metadata; /* an OBJECT of the STRINGs in safetensors' __metadata__, or an empty one */
} q8_body;

/**
 * Reads a body of any format but raw and ONNX; `format` is known on return. A file of a kind that
 * people send by mistake, such as a pickle, is Q8_EFORMAT with a message that says what to do. An
 * element type that cannot be converted is an error only once that tensor is used.
 */
q8_status q8_read_body(q8_passes *passes, const void *bytes, size_t size, q8_body *out,
                       q8_error *err);

/** The same for a call. Only a model's file, which must read back, may pass Q8_MAX_JSON_VALUES. */
q8_status q8_read_call_body(q8_passes *passes, q8_bytes body, q8_body *out, q8_error *err);

/**
 * Wraps little-endian row-major bytes. `dtype` is a NumPy name, such as "float64" or "bfloat16",
 * or one of q8_dtype_words. The size must be that of the shape.
 */
q8_status q8_read_raw(q8_arena *arena, const void *bytes, size_t size, const char *dtype,
                      const q8_shape *shape, q8_value *out, q8_error *err);

/** The bytes of one element of such a `dtype`. */
q8_status q8_raw_element_size(const char *dtype, size_t *size, q8_error *err);

/** The members of a body, where a .npy or raw body is the one member `first_key`. */
q8_status q8_fields_of_body(q8_arena *arena, const q8_body *body, const char *first_key,
                            q8_value *out, q8_error *err);

/** The members of both objects, with parameters attached. A key in both is an error. */
q8_status q8_fields_join(q8_arena *arena, const q8_value *first, const q8_value *second,
                         q8_value *out, q8_error *err);

/** Refuses a body that has at least `size` bytes once inflated. `start` is its first, if known. */
typedef struct {
    q8_status (*check)(void *context, q8_bytes start, size_t size, q8_error *err);
    void *context;
} q8_size_limit;

/** Inflates a gzip or zlib stream, and asks `limit` after each increment. */
q8_status q8_inflate(q8_passes *passes, q8_bytes packed, q8_size_limit limit, q8_bytes *out,
                     q8_error *err);

/** Finds from its directory the size that an .npz file would have if it were not compressed. */
q8_status q8_npz_plain_size(q8_passes *passes, q8_bytes file, size_t *size, q8_error *err);
