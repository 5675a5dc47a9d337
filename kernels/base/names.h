/* A hash map from names to numbers. */
#pragma once

#include "kernels/base/memory.h"

#define Q8_NONE SIZE_MAX

typedef struct {
    const char *name;
    size_t value;
} q8_name_entry;

/** Set `arena` and zero the rest. Names are not copied. */
typedef struct {
    q8_arena *arena;
    q8_name_entry *entries;
    size_t count, capacity;
} q8_names;

/** The value of `name`, or Q8_NONE. */
size_t q8_names_get(const q8_names *names, const char *name);

/** Adds `name`, or replaces its value. */
q8_status q8_names_set(q8_names *names, const char *name, size_t value, q8_error *err);
