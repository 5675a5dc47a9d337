/* Cuts the product of a row-major input and a packed weight into tiles. */
#pragma once

#include "kernels/op_support/product.h"

/** A packed block of rows, and the columns to compute for it: one or more whole ranges. */
typedef struct {
    const q8_product *product;
    const void *block;
    size_t first_row, rows;
    size_t begin, end;
    void *gemm_scratch;
    void *scratch; /* for the consumer */
} q8_matmul_part;

/** Calls the format's multiply() on a part and does something with the results. */
typedef q8_status q8_consume_fn(void *context, const q8_matmul_part *part, q8_error *err);

typedef struct {
    /* The operator sets these. */
    q8_product product;
    size_t rows;
    const q8_tensor *max_abs; /* or NULL; the one magnitude for all rows of floats */
    q8_consume_fn *consume;
    void *context;
    size_t scratch_bytes_per_row;
    size_t range_columns; /* a multiple of Q8_PACK_GROUP, or 0 for any */

    atomic_size_t *nonfinite_rows;
    q8_gemm_blocking blocking;
    size_t blocks, band_ranges;
    void *packed_blocks; /* NULL if each tile packs its own block */
} q8_matmul;

/** Adds the passes, which keep the pointer. */
q8_status q8_plan_matmul(q8_node *node, q8_matmul *matmul, q8_error *err);
