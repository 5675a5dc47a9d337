/* NEON without dot products: tiles of 3 rows by 16 columns. */
#include <string.h>

#include "kernels/gemm/neon.h"

enum { TILE_ROWS = 3, PANEL_VECTORS = 4 };

/**
 * Two products of -128 and -128 would overflow 16 bits, so each one is widened on its own. Given
 * intrinsics, GCC copies the operands to take their low halves.
 */
Q8_TEMPLATE void add_products(int32x4_t sums[2], int8x16_t weights, int8x16_t codes)
{
    int16x8_t low;
    int16x8_t high;
    __asm__("smull %0.8h, %2.8b, %3.8b\n\tsmull2 %1.8h, %2.16b, %3.16b"
            : "=&w"(low), "=&w"(high)
            : "w"(weights), "w"(codes));
    sums[0] = vpadalq_s16(sums[0], low);
    sums[1] = vpadalq_s16(sums[1], high);
    keep_in_place(sums[0], weights, codes);
    keep_in_place(sums[1], weights, codes);
}

Q8_TEMPLATE void multiply_panel(const q8_tile *tile, size_t panel, size_t rows)
{
    const int8_t *quad = (const int8_t *)tile->weights + panel * tile->panel_bytes;
    int32x4_t sums[TILE_ROWS][PANEL_VECTORS][2]; /* two lanes for each column */
    Q8_UNROLLED (r, rows)
        Q8_UNROLLED (v, PANEL_VECTORS)
            sums[r][v][0] = sums[r][v][1] = vdupq_n_s32(0);

    for (size_t k = 0; k < tile->rows.depth; k += Q8_QUAD, quad += Q8_QUAD_BYTES) {
        int8x16_t weights[PANEL_VECTORS];
        Q8_UNROLLED (v, PANEL_VECTORS)
            weights[v] = vld1q_s8(quad + v * 16);
        Q8_UNROLLED (r, rows) {
            int32_t word;
            memcpy(&word, tile->rows.codes + r * tile->rows.pitch + k, Q8_QUAD);
            const int8x16_t codes = vreinterpretq_s8_s32(vdupq_n_s32(word));
            Q8_UNROLLED (v, PANEL_VECTORS)
                add_products(sums[r][v], weights[v], codes);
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
    .tile_rows = TILE_ROWS,
    .multiply = multiply,
    .row_ops = &q8_row_ops_baseline,
    .tuning = {.block_codes = 256 << 10,
               .fewest_rows = 6,
               .multiply_adds_per_ns = 15,
               .weights_per_ns = 10},
};
