/*
 * "deep" adds the products of a whole chunk in 16 bits before it widens them. avx2_proof.c has
 * taken out the few quads that could make that inexact, so the inner loop tests nothing.
 */
#include "kernels/gemm/avx2.h"

enum { PREFETCH_BYTES = 1024 };

typedef __m256i tile_halves[Q8_AVX2_TILE_ROWS][2 * Q8_STRIP_PANELS];

typedef struct {
    const int8_t *codes;
    const uint8_t *weights;
    size_t pitch, panel_bytes;
} cursor;

Q8_TEMPLATE void add_step(tile_halves halves, cursor *at, size_t panels, size_t rows)
{
    Q8_UNROLLED (q, Q8_STEP_QUADS)
        Q8_UNROLLED (p, panels) {
            const uint8_t *quad = at->weights + p * at->panel_bytes + q * Q8_QUAD_BYTES;
            const __m256i weights[2] = {load(quad), load(quad + 32)};
            __builtin_prefetch(quad + PREFETCH_BYTES);
            Q8_UNROLLED (r, rows) {
                const __m256i codes = broadcast_quad(at->codes + r * at->pitch + q * Q8_QUAD);
                __m256i products[2];
                Q8_UNROLLED (h, 2)
                    products[h] = pinned(_mm256_maddubs_epi16(weights[h], codes));
                Q8_UNROLLED (h, 2)
                    halves[r][2 * p + h] =
                        pinned(_mm256_add_epi16(products[h], halves[r][2 * p + h]));
            }
        }
    at->codes += Q8_STEP;
    at->weights += Q8_STEP_BYTES;
}

Q8_TEMPLATE void multiply_panels(const q8_tile *tile, size_t first, size_t panels, size_t rows)
{
    cursor at = {tile->rows.codes, tile->weights + first * tile->panel_bytes, tile->rows.pitch,
                 tile->panel_bytes};
    const char *starts = (const char *)q8_starts_of(&tile->rows, 0);
    const size_t chunk_steps = (size_t)1 << q8_notes_of(&tile->rows, 0)->level;
    int32_t *sums = &tile->sums[0][first * Q8_PANEL];
    Q8_UNROLLED (r, rows)
        Q8_UNROLLED (v, 2 * panels)
            store(sums + r * Q8_STRIP + v * 8, _mm256_setzero_si256());

    for (size_t left = q8_step_count(tile->rows.depth); left; starts += sizeof(uint32_t)) {
        tile_halves halves;
        Q8_UNROLLED (r, rows)
            Q8_UNROLLED (v, 2 * panels)
                halves[r][v] = broadcast_quad(starts + r * at.pitch);
        size_t steps = q8_min(left, chunk_steps);
        left -= steps;
        do
            add_step(halves, &at, panels, rows);
        while (--steps);
        Q8_UNROLLED (r, rows)
            Q8_UNROLLED (v, 2 * panels) {
                int32_t *sum = sums + r * Q8_STRIP + v * 8;
                store(sum, _mm256_add_epi32(widen(halves[r][v]), load(sum)));
            }
    }
}

Q8_TEMPLATE void add_spills(const q8_tile *tile, size_t row, size_t panels)
{
    const q8_row_notes *notes = q8_notes_of(&tile->rows, row);
    __m256i sums[2 * Q8_STRIP_PANELS];
    Q8_UNROLLED (v, 2 * panels)
        sums[v] =
            _mm256_add_epi32(load(&tile->sums[row][v * 8]), broadcast_quad(&notes->shortfall));
    const q8_spill *spill = q8_spills_of(&tile->rows, row);
    for (const q8_spill *end = spill + notes->spill_count; spill < end; spill++) {
        const uint8_t *quad = tile->weights + spill->weights_at;
        Q8_UNROLLED (v, 2 * panels)
            sums[v] = add_flipped(sums[v], load(quad + v / 2 * tile->panel_bytes + v % 2 * 32),
                                  broadcast_quad(spill->magnitudes), broadcast_quad(spill->masks));
    }
    Q8_UNROLLED (v, 2 * panels)
        store(&tile->sums[row][v * 8], sums[v]);
}

void q8_deep_multiply(const q8_tile *tile)
{
    Q8_WITH_1_TO_4(tile->rows.count, Q8_COVER_STRIP, multiply_panels, 4, tile);
    for (size_t row = 0; row < tile->rows.count; row++)
        if (q8_notes_of(&tile->rows, row)->spill_count)
            Q8_WITH_1_TO_4(tile->panels, add_spills, tile, row);
}
