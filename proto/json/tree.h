/* Building a tree of values in the order in which they are written. */
#pragma once

#include "proto/base/value.h"

/** A list or an object that is still open. Its buffers serve the next one at its depth too. */
typedef struct q8_json_level {
    struct q8_json_level *outer, *inner;
    q8_value_kind kind; /* OBJECT, LIST, or STRINGS while a list holds nothing else */
    const char *key;    /* of the member that comes next */
    size_t count;
    q8_value *items;
    const char **strings;
    size_t item_capacity, string_capacity;
} q8_json_level;

/** Set the first four fields and zero the rest. */
typedef struct {
    q8_arena *arena;
    q8_value *root;
    size_t max_values;  /* one more is Q8_ETOOLARGE */
    const char *advice; /* ends that error's message */
    q8_json_level *outermost;
    q8_json_level *open; /* the innermost, or NULL */
    int depth;
    size_t values; /* in all lists and objects so far */
} q8_json_tree;

/** Adds a value to what is open, or else makes it the root. */
q8_status q8_json_tree_add(q8_json_tree *tree, const q8_value *value, q8_error *err);

q8_status q8_json_tree_open(q8_json_tree *tree, bool is_object, q8_error *err);

/** Ends the innermost list or object and adds it. A repeated key is Q8_EMALFORMED. */
q8_status q8_json_tree_close(q8_json_tree *tree, q8_error *err);
