/* The inside of a packed block of input rows. */
#pragma once

#include "kernels/gemm/kernel.h"

/** A row stands for (code - zero_point) * scale. */
typedef struct {
    float scale;
    int32_t zero_point;
} q8_row_params;

/** The sections follow this header. */
typedef struct {
    size_t count;
    bool has_zero_points;
    size_t sums_at;  /* int32 [part][row] */
    size_t codes_at; /* [part][row]: codes, padding and notes */
    q8_row_params params[];
} q8_input_block;

/** One part of all the rows of a block whose depth is `k`. */
q8_rows q8_block_rows(const q8_input_block *block, const q8_gemm_kernel *kernel, size_t k,
                      size_t part);
