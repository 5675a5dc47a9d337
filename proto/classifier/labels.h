/* Labels as clients give them. */
#pragma once

#include "proto/formats/values.h"

typedef struct {
    const char **items;
    size_t count;
    size_t longest; /* in bytes */
} q8_labels;

/** Copies names into `arena`, in one piece. */
q8_status q8_labels_copy(q8_arena *arena, q8_strings names, q8_labels *labels, q8_error *err);

/**
 * Like q8_value_strings(), and also takes a list of booleans, which become "false" and "true". An
 * array of numbers takes no allocation for each.
 */
q8_status q8_read_labels(q8_arena *arena, const q8_value *value, q8_strings *out, q8_error *err);
