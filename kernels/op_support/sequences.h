/* Sequences that lie one after another in the rows of a matrix, and the offsets that cut them. */
#pragma once

#include "kernels/op_support/plan.h"

#define Q8_OFFSETS_ARG                                                                       \
    {                                                                                        \
        .name = "offsets", .kind = Q8_ARG_INTEGERS, .flags = Q8_ARG_DATA | Q8_ARG_OWN_SHAPE, \
        .help = "The first row of each sequence, then the number of rows. Without it, all "  \
                "rows are one sequence."                                                     \
    }

typedef struct {
    const q8_tensor *offsets; /* or NULL for one sequence */
    size_t count, rows, width;
} q8_sequences;

typedef struct {
    size_t first, end;
} q8_row_range;

/**
 * Describes the sequences of argument 0, and sets the node's stacking. It adds the pass that checks
 * the offsets, and that no sequence has more than `max_length` rows.
 */
q8_status q8_plan_sequences(q8_node *node, const q8_tensor *offsets, size_t max_length,
                            q8_sequences *sequences, q8_error *err);

/* These are for later passes. */

q8_row_range q8_sequence_at(const q8_sequences *sequences, size_t index);
q8_row_range q8_sequence_around(const q8_sequences *sequences, size_t row);
