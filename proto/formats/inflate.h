/* Inflating in increments of bounded length, with zlib's memory in an arena. */
#pragma once

#define ZLIB_CONST
#include <zlib.h>

#include "proto/formats/read.h"

enum {
    Q8_INFLATE_INCREMENT_BYTES = 32 << 10, /* of input and of output */
    Q8_DEFLATE_BEST_RATIO = 1032,
};

/** Set `arena` and zero the rest. It may not move, and serves one stream after another. */
typedef struct {
    q8_arena *arena;
    q8_error *err; /* of the call under way */
    z_stream stream;
    q8_bytes rest; /* the input that is left */
    char *out;
    size_t capacity;
    size_t size; /* inflated so far; what is past `capacity` is counted, but not kept */
} q8_inflater;

/** `is_bare` is for deflate data with no gzip or zlib wrapping. */
q8_status q8_inflater_start(q8_inflater *inflater, q8_bytes packed, bool is_bare, size_t capacity,
                            q8_error *err);

q8_status q8_inflater_increment(q8_inflater *inflater, bool *is_done, q8_error *err);
