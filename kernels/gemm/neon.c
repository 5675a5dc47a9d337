/* NEON without dot products: tiles of 3 rows by 16 columns. */
#include <arm_neon.h>
#include <string.h>

#include "kernels/gemm/kernel.h"
#include "kernels/gemm/unroll.h"

enum { TILE_ROWS = 3, PANEL_VECTORS = 4 };

/* Two products of -128 and -128 would overflow 16 bits, so each one is widened on its own. */
Q8_TEMPLATE void multiply_panel(const q8_tile *tile, size_t panel, size_t rows)
{
    const int8_t *quad = (const int8_t *)tile->weights + panel * tile->panel_bytes;
    int32x4_t sums[TILE_ROWS][PANEL_VECTORS][2]; /* two lanes for each column */
    Q8_UNROLLED (r, rows)
        Q8_UNROLLED (v, PANEL_VECTORS)
            sums[r][v][0] = sums[r][v][1] = vdupq_n_s32(0);

    for (size_t k = 0; k < tile->rows.depth; k += Q8_QUAD, quad += Q8_QUAD_BYTES)
        Q8_UNROLLED (r, rows) {
            int32_t word;
            memcpy(&word, tile->rows.codes + r * tile->rows.pitch + k, Q8_QUAD);
            const int8x16_t codes = vreinterpretq_s8_s32(vdupq_n_s32(word));
            Q8_UNROLLED (v, PANEL_VECTORS) {
                const int8x16_t weights = vld1q_s8(quad + v * 16);
                const int16x8_t low = vmull_s8(vget_low_s8(weights), vget_low_s8(codes));
                sums[r][v][0] = vpadalq_s16(sums[r][v][0], low);
                sums[r][v][1] = vpadalq_s16(sums[r][v][1], vmull_high_s8(weights, codes));
            }
        }

    Q8_UNROLLED (r, rows)
        Q8_UNROLLED (v, PANEL_VECTORS)
            vst1q_s32(&tile->sums[r][panel * Q8_PANEL + v * 4],
                      vpaddq_s32(sums[r][v][0], sums[r][v][1]));
}

static void multiply(const q8_tile *tile)
{
    for (size_t panel = 0; panel < tile->panels; panel++)
        Q8_WITH_1_TO_3(tile->rows.count, multiply_panel, tile, panel);
}

const q8_gemm_kernel q8_gemm_neon = {
    .tile_rows = TILE_ROWS, .multiply = multiply, .row_ops = &q8_row_ops_baseline};
