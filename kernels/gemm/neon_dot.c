/* NEON with sdot: tiles of 4 rows by 16 columns, or of fewer rows by more. */
#include <arm_neon.h>

#include "kernels/gemm/kernel.h"
#include "kernels/gemm/unroll.h"

enum { TILE_ROWS = 4, PANEL_VECTORS = 4, MOST_VECTORS = Q8_STRIP_PANELS * PANEL_VECTORS };

/** Adds a step of four columns. Lane q of `codes` is its quad q. */
Q8_TEMPLATE int32x4_t add_step(int32x4_t sums, const int8x16_t weights[Q8_STEP_QUADS],
                               int8x16_t codes)
{
    sums = vdotq_laneq_s32(sums, weights[0], codes, 0);
    sums = vdotq_laneq_s32(sums, weights[1], codes, 1);
    sums = vdotq_laneq_s32(sums, weights[2], codes, 2);
    return vdotq_laneq_s32(sums, weights[3], codes, 3);
}

Q8_TEMPLATE void multiply_panels(const q8_tile *tile, size_t first, size_t panels, size_t rows)
{
    const int8_t *step = (const int8_t *)tile->weights + first * tile->panel_bytes;
    int32x4_t sums[TILE_ROWS][MOST_VECTORS];
    Q8_UNROLLED (r, rows)
        Q8_UNROLLED (v, panels * PANEL_VECTORS)
            sums[r][v] = vdupq_n_s32(0);

    for (size_t k = 0; k < tile->rows.depth; k += Q8_STEP, step += Q8_STEP_BYTES)
        Q8_UNROLLED (v, panels * PANEL_VECTORS) {
            const int8_t *columns =
                step + v / PANEL_VECTORS * tile->panel_bytes + v % PANEL_VECTORS * 16;
            int8x16_t weights[Q8_STEP_QUADS];
            Q8_UNROLLED (q, Q8_STEP_QUADS)
                weights[q] = vld1q_s8(columns + q * Q8_QUAD_BYTES);
            Q8_UNROLLED (r, rows)
                sums[r][v] = add_step(sums[r][v], weights,
                                      vld1q_s8(tile->rows.codes + r * tile->rows.pitch + k));
        }

    Q8_UNROLLED (r, rows)
        Q8_UNROLLED (v, panels * PANEL_VECTORS)
            vst1q_s32(&tile->sums[r][first * Q8_PANEL + v * 4], sums[r][v]);
}

static void multiply(const q8_tile *tile)
{
    Q8_WITH_1_TO_4(tile->rows.count, Q8_COVER_STRIP, multiply_panels, TILE_ROWS, tile);
}

const q8_gemm_kernel q8_gemm_neon_dot = {
    .tile_rows = TILE_ROWS, .multiply = multiply, .row_ops = &q8_row_ops_baseline};
