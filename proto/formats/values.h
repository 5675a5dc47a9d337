/* Values as tensors, lists, words and numbers. */
#pragma once

#include "proto/base/slicing.h"
#include "proto/base/value.h"

/** "a string", "an object" and so on, for messages. */
const char *q8_value_describe(const q8_value *value);

/** True for numbers, a binary tensor, or an object with "data". */
bool q8_value_is_tensor(const q8_value *value);

/** False for JSON without "dtype", whose type is up to its reader. */
bool q8_value_has_dtype(const q8_value *value);

/**
 * Finds the shape that q8_value_tensor() would give, without converting; false if it would fail.
 */
bool q8_value_tensor_shape(const q8_value *value, q8_shape *shape);

/**
 * Takes the members X_scale and X_zero_point out of `object` and hangs them on its integer tensor
 * X. Beside an X that is not one, they stay, unless X is JSON that only lacks a "dtype": an error.
 */
q8_status q8_value_attach_qparams(q8_arena *arena, q8_value *object, q8_error *err);

typedef struct {
    q8_dtype bare_dtype; /* for JSON without "dtype" */
    bool transpose;      /* swap the axes of a matrix; a stated axis of parameters follows */
    /* Binary booleans become 0.0 and 1.0. That suits data, but a mask must not pass for indices. */
    bool takes_booleans;
    /* A large binary float matrix of several rows then gets `unconverted` in place of `data`. */
    bool will_be_packed;
} q8_tensor_reading;

/**
 * Converts a value. The type, the shape and the counts of parameters are known on return, and so
 * is everything else if there are at most Q8_SMALL_TENSOR elements and parameters. Binary data
 * that needs no conversion is used where it lies. Only failures of passes get `error_prefix`.
 */
q8_status q8_value_tensor(q8_passes *passes, const q8_value *value, q8_tensor_reading reading,
                          const char *error_prefix, q8_tensor *out, q8_error *err);

/** Gives an unconverted matrix its `data` after all. Any other tensor is left as it is. */
q8_status q8_tensor_convert(q8_passes *passes, q8_tensor *tensor, q8_error *err);

/** The items of a list, or the slices along the first axis of numbers or of a binary tensor, as a
 * LIST. More than `limit` is Q8_EINVAL. */
q8_status q8_value_list(q8_arena *arena, const q8_value *value, size_t limit, q8_value *out,
                        q8_error *err);

/**
 * One string, a list of strings, or comma-separated query text. Numbers give their own text, and
 * so does a binary vector of strings, whole numbers or booleans, such as scikit-learn's classes_.
 */
q8_status q8_value_strings(q8_arena *arena, const q8_value *value, q8_strings *out, q8_error *err);

/** One whole number within [min, max]. */
q8_status q8_value_integer(const q8_value *value, int64_t min, int64_t max, int64_t *out,
                           q8_error *err);

/**
 * For a failure that `value` has caused: if it is laid out as pandas or another server's clients
 * write their data, adds that to the message, with what to send instead. Yields the status.
 */
q8_status q8_value_explain(const q8_value *value, q8_error *err);

/** A list of sizes. */
q8_status q8_value_shape(const q8_value *value, q8_shape *out, q8_error *err);

/** A string, a flag or a number that is one of `words`. */
q8_status q8_value_word(const q8_value *value, const q8_word *words, int *word, q8_error *err);

/** Reads a member with q8_value_word(), or leaves `*word` alone if there is none. */
q8_status q8_fields_word(const q8_value *object, const char *key, const q8_word *words, int *word,
                         q8_error *err);

/** True for an attached scale whose name marks its owner as rotated. Takes NULL too. */
bool q8_is_rotated_scale(const q8_value *member);
