/* Tensors as binary formats store them. */
#pragma once

#include "proto/formats/values.h"
#include "proto/json/numbers.h"

struct q8_binary {
    const q8_element *element; /* NULL if the type cannot be converted; then `data` is unchecked */
    const char *type_name;     /* as the file has it */
    q8_shape shape;
    const char *data;
    size_t size; /* of the data, in bytes; not kept up in a slice */
    bool is_big_endian;
    /* 0 for row-major order; else the order is column-major, with this many bytes an element. */
    size_t column_major_stride;
};

/** Makes a value of a copy of `binary`, once its shape is seen to need exactly `size` bytes. */
q8_status q8_binary_value(q8_arena *arena, const q8_binary *binary, size_t size, q8_value *out,
                          q8_error *err);

/** Fails with advice unless the type can be converted. */
q8_status q8_binary_check_type(const q8_binary *binary, q8_error *err);

/** Index `index` of the first axis. The type has been checked. */
q8_binary q8_binary_slice(const q8_binary *binary, size_t index);

/** The texts of a vector of strings, whole numbers or booleans. */
q8_status q8_binary_strings(q8_arena *arena, const q8_binary *binary, q8_strings *out,
                            q8_error *err);

/** The first element. The type has been checked. */
double q8_binary_first(const q8_binary *binary);

/**
 * Like q8_numbers_convert(), but `*data` is the stored data if that needs no change. The target is
 * float32, int32 or the stored type.
 */
q8_status q8_binary_convert(q8_passes *passes, const q8_binary *binary, const q8_conversion *how,
                            void **data, q8_error *err);

/** Gives a float matrix the stored data if that needs no change, and otherwise `unconverted`. */
q8_status q8_binary_defer(q8_arena *arena, const q8_binary *binary, const q8_conversion *how,
                          q8_tensor *tensor, q8_error *err);
