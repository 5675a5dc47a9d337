/* The element types that files and clients use, and their way to the four that tensors have. */
#pragma once

#include "kernels/base/tensor.h"

typedef struct {
    const char *name;        /* NumPy's */
    const char *npy_code;    /* "descr" without its byte order; "" if there is none */
    const char *safetensors; /* "dtype" there */
    size_t size;
    q8_dtype dtype;   /* what it becomes */
    int32_t min, max; /* of an integer type, as far as `dtype` reaches */
    void (*widen)(const char *elements, size_t count, double *out);
} q8_element;

/** The type that needs no conversion to be `dtype`. */
const q8_element *q8_element_of(q8_dtype dtype);

/** Takes a NumPy name or one of q8_dtype_words; the failure lists the choices. */
q8_status q8_element_named(const char *name, const q8_element **out, q8_error *err);

/** Booleans, which the two functions below give too. They become floats, but only on request. */
extern const q8_element q8_booleans;

/** These give NULL for a type that cannot be converted. */
const q8_element *q8_element_from_npy(const char *code);
const q8_element *q8_element_from_safetensors(const char *dtype);

/** Puts the row-major position `index` before the message of a failure, unless the rank is 0. */
void q8_error_at_element(q8_error *err, const q8_shape *shape, size_t index);
