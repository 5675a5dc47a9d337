/*
 * "flip" moves the sign of each code onto the weight, so that no pair of products can saturate.
 * Its speed does not depend on the data.
 *
 * The stored w + 128, xored with a mask, becomes w where the code a >= 0 and ~w = -w - 1 where it
 * is negative. |a| times that is a * w, short by |a| in the second case.
 */
#include "kernels/gemm/avx2.h"

/* A quad takes two broadcasts for each row, so passes are low and wide. */
enum { PASS_ROWS = 2 };

void q8_flip_encode(const q8_rows *rows)
{
    const __m256i zero = _mm256_setzero_si256();
    for (size_t row = 0; row < rows->count; row++) {
        int8_t *codes = rows->codes + row * rows->pitch;
        uint8_t *masks = q8_masks_of(rows, row);
        const size_t depth = rows->depth;
        __m256i shortfalls = zero;
        for (size_t k = 0; k < depth; k += sizeof(__m256i)) {
            const __m256i negative = _mm256_cmpgt_epi8(zero, load(codes + k));
            const __m256i magnitudes = _mm256_abs_epi8(load(codes + k));
            store(codes + k, magnitudes);
            store(masks + k, negative ^ _mm256_set1_epi8(INT8_MIN));
            shortfalls += _mm256_sad_epu8(magnitudes & negative, zero);
        }
        *q8_notes_of(rows, row) = (q8_row_notes){
            .level = Q8_FLIP,
            .shortfall = (int32_t)(shortfalls[0] + shortfalls[1] + shortfalls[2] + shortfalls[3]),
        };
    }
}

/**
 * One row waits for memory, so it asks for each quad some slabs ahead. Near the end of a panel,
 * that is in the same panel of the next strip.
 */
Q8_TEMPLATE void prefetch_ahead(const uint8_t *quad, size_t slabs_left, size_t panels,
                                size_t panel_bytes)
{
    enum { SLABS_AHEAD = 4 };
    const size_t skipped = slabs_left > SLABS_AHEAD ? 0 : (Q8_STRIP_PANELS - 1) * panel_bytes;
    Q8_UNROLLED (p, panels)
        __builtin_prefetch(quad + p * panel_bytes + SLABS_AHEAD * Q8_SLAB_BYTES + skipped);
}

Q8_TEMPLATE void multiply_panels(const q8_tile *tile, size_t first, size_t panels, size_t rows)
{
    const size_t pitch = tile->rows.pitch;
    const size_t panel_bytes = tile->panel_bytes;
    const uint8_t *weights = tile->weights + first * panel_bytes;
    const int8_t *magnitudes = tile->rows.codes;
    const uint8_t *masks = q8_masks_of(&tile->rows, 0);
    q8_prefetch next = q8_prefetch_from_panel(tile, first);

    __m256i sums[PASS_ROWS][2 * Q8_STRIP_PANELS];
    Q8_UNROLLED (r, rows)
        Q8_UNROLLED (v, 2 * panels)
            sums[r][v] = broadcast_quad(&q8_notes_of(&tile->rows, r)->shortfall);

    for (size_t left = q8_slab_count(tile->rows.depth); left; left--) {
        Q8_UNROLLED (q, Q8_SLAB_QUADS) {
            const uint8_t *quad = weights + q * Q8_QUAD_BYTES;
            if (rows == 1)
                prefetch_ahead(quad, left, panels, panel_bytes);
            Q8_UNROLLED (r, rows) {
                const __m256i magnitude = broadcast_quad(magnitudes + r * pitch + q * Q8_QUAD);
                const __m256i mask = broadcast_quad(masks + r * pitch + q * Q8_QUAD);
                Q8_UNROLLED (v, 2 * panels)
                    add_to_32(&sums[r][v], flipped_products(quad + v / 2 * panel_bytes + v % 2 * 32,
                                                            magnitude, mask));
            }
        }
        if (rows > 1)
            q8_prefetch_slab(&next, panels);
        weights += Q8_SLAB_BYTES;
        magnitudes += Q8_SLAB;
        masks += Q8_SLAB;
    }

    q8_strip_sums *out = tile->sums;
    Q8_UNROLLED (r, rows)
        Q8_UNROLLED (v, 2 * panels)
            store(&out[r][first * Q8_PANEL + v * 8], sums[r][v]);
}

void q8_flip_multiply(const q8_tile *tile)
{
    q8_tile part = *tile;
    for (size_t row = 0; row < tile->rows.count; row += PASS_ROWS) {
        part.rows = q8_rows_slice(&tile->rows, row, PASS_ROWS);
        part.sums = tile->sums + row;
        if (part.rows.count == PASS_ROWS)
            Q8_COVER_STRIP(multiply_panels, Q8_STRIP_PANELS, &part, PASS_ROWS);
        else
            Q8_COVER_STRIP(multiply_panels, Q8_STRIP_PANELS, &part, 1);
        part.next.lines = 0;
    }
}
