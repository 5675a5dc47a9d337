/* NEON with sdot: tiles of 4 rows by 16 columns, or of fewer rows by more. */
#include "kernels/gemm/neon.h"

enum { TILE_ROWS = 4, PANEL_VECTORS = 4, MOST_VECTORS = Q8_STRIP_PANELS * PANEL_VECTORS };

/** Multiplies four columns by quad `q` of `codes`. */
Q8_TEMPLATE int32x4_t add_products(int32x4_t sums, int8x16_t weights, int8x16_t codes, size_t q)
{
    sums = q == 0   ? vdotq_laneq_s32(sums, weights, codes, 0)
           : q == 1 ? vdotq_laneq_s32(sums, weights, codes, 1)
           : q == 2 ? vdotq_laneq_s32(sums, weights, codes, 2)
                    : vdotq_laneq_s32(sums, weights, codes, 3);
    keep_in_place(sums, weights, codes);
    return sums;
}

Q8_TEMPLATE void multiply_panels(const q8_tile *tile, size_t first, size_t panels, size_t rows)
{
    const int8_t *slab = (const int8_t *)tile->weights + first * tile->panel_bytes;
    const size_t vectors = panels * PANEL_VECTORS;
    int32x4_t sums[TILE_ROWS][MOST_VECTORS];
    Q8_UNROLLED (r, rows)
        Q8_UNROLLED (v, vectors)
            sums[r][v] = vdupq_n_s32(0);

    for (size_t k = 0; k < tile->rows.depth; k += Q8_SLAB, slab += Q8_SLAB_BYTES) {
        int8x16_t codes[TILE_ROWS];
        Q8_UNROLLED (r, rows)
            codes[r] = vld1q_s8(tile->rows.codes + r * tile->rows.pitch + k);
        Q8_UNROLLED (q, Q8_SLAB_QUADS)
            Q8_UNROLLED (v, vectors) {
                const int8x16_t weights = vld1q_s8(slab + v / PANEL_VECTORS * tile->panel_bytes +
                                                   q * Q8_QUAD_BYTES + v % PANEL_VECTORS * 16);
                Q8_UNROLLED (r, rows)
                    sums[r][v] = add_products(sums[r][v], weights, codes[r], q);
            }
    }

    Q8_UNROLLED (r, rows)
        Q8_UNROLLED (v, vectors)
            vst1q_s32(&tile->sums[r][first * Q8_PANEL + v * 4], sums[r][v]);
}

static void multiply(const q8_tile *tile)
{
    Q8_WITH_1_TO_4(tile->rows.count, Q8_COVER_STRIP, multiply_panels, TILE_ROWS, tile);
}

const q8_gemm_kernel q8_gemm_neon_dot = {
    .tile_rows = TILE_ROWS,
    .multiply = multiply,
    .row_ops = &q8_row_ops_baseline,
    .tuning = {.block_codes = 256 << 10,
               .fewest_rows = 12,
               .multiply_adds_per_ns = 64,
               .weights_per_ns = 20},
};
