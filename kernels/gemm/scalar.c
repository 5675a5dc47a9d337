/* The reference kernel, which defines every other one's result. */
#include "kernels/gemm/row_ops.h"

static int32_t sum_codes(const int8_t *codes, size_t n)
{
    int32_t sum = 0;
    for (size_t i = 0; i < n; i++)
        sum += codes[i];
    return sum;
}

const q8_row_ops q8_row_ops_baseline = {sum_codes, offset_sums, rescale_sums, store_tile};

static void multiply_panel(const int8_t *codes, const int8_t *weights, size_t depth,
                           int32_t *restrict sums)
{
    for (size_t column = 0; column < Q8_PANEL; column++)
        sums[column] = 0;
    for (size_t k = 0; k < depth; k += Q8_QUAD, weights += Q8_QUAD_BYTES)
        for (size_t column = 0; column < Q8_PANEL; column++)
            for (size_t i = 0; i < Q8_QUAD; i++)
                sums[column] += codes[k + i] * weights[column * Q8_QUAD + i];
}

static void multiply(const q8_tile *tile)
{
    const q8_rows *rows = &tile->rows;
    for (size_t panel = 0; panel < tile->panels; panel++)
        for (size_t row = 0; row < rows->count; row++)
            multiply_panel(rows->codes + row * rows->pitch,
                           (const int8_t *)tile->weights + panel * tile->panel_bytes, rows->depth,
                           &tile->sums[row][panel * Q8_PANEL]);
}

const q8_gemm_kernel q8_gemm_scalar = {
    .tile_rows = 4,
    .multiply = multiply,
    .row_ops = &q8_row_ops_baseline,
    .tuning = {.block_codes = 256 << 10,
               .fewest_rows = 4,
               .multiply_adds_per_ns = 8,
               .weights_per_ns = 8},
};
