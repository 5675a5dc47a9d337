/* Making packed weights, whose parameters are for all rows or for each. */
#pragma once

#include "kernels/op_support/qparams.h"

/**
 * Packs `in` as `kind`, Q8_ARG_WEIGHT or Q8_ARG_FILTER, asks. `*out` lives as long as `output`.
 * It has the precision that the node's argument of that name gives, or else its own.
 */
q8_status q8_plan_packing(q8_node *node, q8_arg_kind kind, const q8_tensor *in, q8_scaling scaling,
                          int output, q8_tensor **out, q8_error *err);

/** Replaces `*weight` by such a packing, unless it is one. */
q8_status q8_plan_packed(q8_node *node, q8_arg_kind kind, const q8_tensor **weight, q8_error *err);

#define Q8_PRECISION_ARG                                                                       \
    {                                                                                          \
        .name = "precision", .kind = Q8_ARG_WORD, .words = q8_precision_words,                 \
        .default_text = "int8",                                                                \
        .help = "How a float weight is kept: rotated withstands outliers, and float32 is not " \
                "rounded. A stored weight keeps its own by default."                           \
    }

/** For an operator that gives out the rows of its weight, which therefore cannot be rotated. */
extern const q8_word q8_table_precision_words[];

#define Q8_TABLE_PRECISION_ARG                                                                     \
    {                                                                                              \
        .name = "precision", .kind = Q8_ARG_WORD, .words = q8_table_precision_words,               \
        .default_text = "int8",                                                                    \
        .help = "How a float table is kept: in int8 with a scale for each row, or not rounded. A " \
                "stored table keeps its own by default."                                           \
    }

static inline q8_picking q8_pick_indices(const q8_tensor *indices)
{
    return (q8_picking){.count = q8_tensor_count(indices), .indices = indices};
}

/** Replaces a packed matrix by one of its rows `indices`, which this checks. */
q8_status q8_plan_gathered(q8_node *node, const q8_tensor **weight, const q8_tensor *indices,
                           q8_error *err);
