/* Following the columns of a value, its last axis, through the steps that keep them in place. */
#pragma once

#include "kernels/graph/graph.h"

typedef struct {
    const bool *is_shared_by; /* for each slot: its column i stands for the same thing */
    q8_step *source;          /* the last step that makes these columns, or NULL */
} q8_columns;

q8_status q8_graph_columns(const q8_graph *graph, size_t slot, q8_arena *arena, q8_columns *columns,
                           q8_error *err);
