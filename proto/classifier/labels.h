/* Labels as clients give them. */
#ifndef Q8_LABELS_H
#define Q8_LABELS_H

#include "proto/base/value.h"

/**
 * Like q8_value_strings(), and also takes a list of booleans, which become "false" and "true". An
 * array of numbers takes no allocation for each.
 */
q8_status q8_read_labels(q8_arena *arena, const q8_value *value, q8_strings *out, q8_error *err);

#endif
