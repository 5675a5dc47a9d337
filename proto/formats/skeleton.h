/*
 * JSON with its numbers taken out. A general parser is twenty times too slow for tensors, so it
 * gets a skeleton in which each number, and each array of nothing but numbers, has become a 0.
 */
#ifndef Q8_SKELETON_H
#define Q8_SKELETON_H

#include "proto/formats/numbers.h"

enum { Q8_SKELETON_STEP_BYTES = 32 << 10 };

typedef struct {
    char *text;
    size_t length;
    q8_numbers *numbers; /* what each 0 stands for, in order */
    size_t number_count;

    /* The state of the scan. */
    q8_arena *arena;
    const q8_bytes *document;
    const char *at;
    const char *copied; /* the document before this is in `text` */
    size_t text_capacity, number_capacity, values;
    int depth;
    enum { Q8_BETWEEN_TOKENS, Q8_IN_STRING, Q8_IN_ARRAY } state;
    const char *mixed[Q8_MAX_JSON_DEPTH]; /* arrays ahead that hold more than numbers, last first */
    int mixed_count;
    q8_array_scan array;
} q8_skeleton;

/** `*document` must outlive the numbers. */
void q8_skeleton_start(q8_skeleton *skeleton, q8_arena *arena, const q8_bytes *document);

/** Scans about Q8_SKELETON_STEP_BYTES. No byte is scanned more than twice. */
q8_status q8_skeleton_step(q8_skeleton *skeleton, bool *is_done, q8_error *err);

/** The place in the document of an offset in the skeleton. */
const char *q8_skeleton_origin(const q8_skeleton *skeleton, size_t offset);

#endif
