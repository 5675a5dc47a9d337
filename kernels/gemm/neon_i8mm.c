/* NEON with smmla, which multiplies 2 rows by 2 columns over 8 k: tiles of 8 rows by 8 columns. */
#include <arm_neon.h>

#include "kernels/gemm/kernel.h"
#include "kernels/gemm/unroll.h"

enum { ROW_PAIRS = 4, COLUMN_PAIRS = 4, TILE_COLUMNS = 2 * COLUMN_PAIRS, TILE_DEPTH = 2 * Q8_QUAD };

/** Interleaves two quads of 8 columns into pairs of columns. */
Q8_TEMPLATE void load_column_pairs(const int8_t *quad, int8x16_t pairs[COLUMN_PAIRS])
{
    Q8_UNROLLED (v, COLUMN_PAIRS / 2) {
        const int32x4_t first = vreinterpretq_s32_s8(vld1q_s8(quad + v * 16));
        const int32x4_t second = vreinterpretq_s32_s8(vld1q_s8(quad + v * 16 + Q8_QUAD_BYTES));
        pairs[2 * v] = vreinterpretq_s8_s32(vzip1q_s32(first, second));
        pairs[2 * v + 1] = vreinterpretq_s8_s32(vzip2q_s32(first, second));
    }
}

/* An odd last row is paired with itself, and its second copy lands in an unused row of sums. */
Q8_TEMPLATE void multiply_columns(const q8_tile *tile, size_t first, size_t row_pairs)
{
    const q8_rows *rows = &tile->rows;
    const int8_t *quad = (const int8_t *)tile->weights + first / Q8_PANEL * tile->panel_bytes +
                         first % Q8_PANEL * Q8_QUAD;
    int32x4_t sums[ROW_PAIRS][COLUMN_PAIRS];
    Q8_UNROLLED (r, row_pairs)
        Q8_UNROLLED (c, COLUMN_PAIRS)
            sums[r][c] = vdupq_n_s32(0);

    for (size_t k = 0; k < rows->depth; k += TILE_DEPTH, quad += 2 * Q8_QUAD_BYTES) {
        int8x16_t weights[COLUMN_PAIRS];
        load_column_pairs(quad, weights);
        Q8_UNROLLED (r, row_pairs) {
            const int8_t *upper = rows->codes + 2 * r * rows->pitch;
            const int8_t *lower = rows->codes + q8_min(2 * r + 1, rows->count - 1) * rows->pitch;
            const int8x16_t codes = vcombine_s8(vld1_s8(upper + k), vld1_s8(lower + k));
            Q8_UNROLLED (c, COLUMN_PAIRS)
                sums[r][c] = vmmlaq_s32(sums[r][c], codes, weights[c]);
        }
    }

    Q8_UNROLLED (r, row_pairs)
        Q8_UNROLLED (c, COLUMN_PAIRS) {
            vst1_s32(&tile->sums[2 * r][first + 2 * c], vget_low_s32(sums[r][c]));
            vst1_s32(&tile->sums[2 * r + 1][first + 2 * c], vget_high_s32(sums[r][c]));
        }
}

static void multiply(const q8_tile *tile)
{
    /* With so few rows, interleaving the weights would cost more than smmla gains. */
    if (tile->rows.count <= 2) {
        q8_gemm_neon_dot.multiply(tile);
        return;
    }
    for (size_t first = 0; first < tile->panels * Q8_PANEL; first += TILE_COLUMNS)
        Q8_WITH_1_TO_4((tile->rows.count + 1) / 2, multiply_columns, tile, first);
}

const q8_gemm_kernel q8_gemm_neon_i8mm = {
    .tile_rows = 2 * ROW_PAIRS, .multiply = multiply, .row_ops = &q8_row_ops_baseline};
