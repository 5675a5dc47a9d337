/* Numbers in JSON text: finding their extent and shape quickly, and converting them later. */
#pragma once

#include "proto/base/element.h"
#include "proto/json/read.h"

/**
 * One valid number, or arrays whose brackets are in order. What lies between the commas of an
 * array is checked only when it is converted, and that is also where a null is refused.
 */
struct q8_numbers {
    const q8_bytes *document;
    const char *text, *end;
    const size_t *dims; /* if it is ragged, only the first holds */
    int rank;
    bool is_ragged;
};

/** Reads the one number at `text`. */
q8_status q8_number_scan(const q8_bytes *document, const char *text, q8_numbers *out,
                         q8_error *err);

typedef enum { Q8_SCAN_UNFINISHED, Q8_SCAN_NUMBERS, Q8_SCAN_MIXED } q8_scan_outcome;

/** The scan of an array that may turn out to hold only numbers. */
typedef struct {
    const q8_bytes *document;
    const char *at;
    q8_scan_outcome outcome;
    int outer_depth; /* of the arrays and objects around it */
    int depth, deepest, leaf_depth;
    bool is_ragged;
    struct {
        const char *start;
        size_t commas, arrays;
    } open[Q8_MAX_JSON_DEPTH]; /* after Q8_SCAN_MIXED, the `depth` arrays that are mixed */
    size_t dims[Q8_MAX_JSON_DEPTH];
} q8_array_scan;

/** `text` is at a "[". */
q8_status q8_array_scan_start(q8_array_scan *scan, const q8_bytes *document, const char *text,
                              int outer_depth, q8_error *err);

/** Goes on until there is an outcome, or to about `stop`. */
q8_status q8_array_scan_continue(q8_array_scan *scan, const char *stop, q8_error *err);

/** Records the outcome Q8_SCAN_NUMBERS. */
q8_status q8_array_scan_result(q8_arena *arena, const q8_array_scan *scan, q8_numbers *out,
                               q8_error *err);

/** Fails if one more array or object, at `at`, would be nested too deeply. */
q8_status q8_check_depth(const q8_bytes *document, const char *at, int depth, q8_error *err);

/** Fails if the arrays are ragged or the rank is too high. */
q8_status q8_numbers_shape(const q8_numbers *numbers, q8_shape *out, q8_error *err);

/** Finds the `dims[0]` items of an array. */
q8_status q8_numbers_split(q8_arena *arena, const q8_numbers *numbers, q8_numbers *items,
                           q8_error *err);

/** Converts one number or a flat array of them, at once. */
q8_status q8_numbers_integers(const q8_numbers *numbers, int64_t min, int64_t max, int64_t *out,
                              q8_error *err);

/** What to make of the elements of a value. */
typedef struct {
    const q8_element *element; /* for JSON, the type to read; else one that needs no conversion */
    q8_shape shape;            /* as written, with as many elements as the value */
    bool transpose;            /* only for a matrix */
    const char *error_prefix;
} q8_conversion;

/** Allocates `*data` and fills it; at once if there are at most Q8_SMALL_TENSOR elements. */
q8_status q8_numbers_convert(q8_passes *passes, const q8_numbers *numbers, const q8_conversion *how,
                             void **data, q8_error *err);
