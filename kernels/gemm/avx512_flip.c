/* "flip" on AVX-512BW; avx2_flip.c explains it. */
#include "kernels/gemm/avx512_inner.h"

void q8_avx512_flip_encode(const q8_rows *rows, size_t row)
{
    int8_t *codes = rows->codes + row * rows->pitch;
    uint8_t *masks = masks_of(rows, row);
    const size_t depth = rows->depth;
    const __m512i zero = _mm512_setzero_si512();
    __m512i shortfalls = zero;
    for (size_t k = 0; k < depth; k += sizeof(__m512i)) {
        const __mmask64 negative = _mm512_movepi8_mask(load(codes + k));
        const __m512i magnitudes = _mm512_abs_epi8(load(codes + k));
        store(codes + k, magnitudes);
        store(masks + k, _mm512_mask_blend_epi8(negative, _mm512_set1_epi8(INT8_MIN),
                                                _mm512_set1_epi8(INT8_MAX)));
        shortfalls += _mm512_sad_epu8(_mm512_maskz_mov_epi8(negative, magnitudes), zero);
    }
    *notes_of(rows, row) =
        (q8_zmm_notes){.correction = (int32_t)_mm512_reduce_add_epi64(shortfalls)};
}

Q8_TEMPLATE void multiply_panels(const q8_tile *tile, size_t first, size_t panels, size_t rows)
{
    const size_t pitch = tile->rows.pitch;
    const size_t panel_bytes = tile->panel_bytes;
    const uint8_t *quad = tile->weights + first * panel_bytes;
    const int8_t *magnitudes = tile->rows.codes;
    const uint8_t *masks = masks_of(&tile->rows, 0);

    __m512i sums[Q8_AVX512_TILE_ROWS][Q8_STRIP_PANELS];
    Q8_UNROLLED (r, rows)
        Q8_UNROLLED (p, panels)
            sums[r][p] = broadcast_quad(&notes_of(&tile->rows, r)->correction);
    for (size_t left = q8_ceil_div(tile->rows.depth, Q8_QUAD); left; left--) {
        __m512i weights[Q8_STRIP_PANELS];
        load_quad(weights, quad, panel_bytes, panels);
        Q8_UNROLLED (r, rows) {
            const __m512i magnitude = broadcast_from_row(magnitudes, r, pitch);
            const __m512i mask = broadcast_from_row(masks, r, pitch);
            Q8_UNROLLED (p, panels) {
                const __m512i flipped = weights[p] ^ mask;
                add_to_32(&sums[r][p], widen(_mm512_maddubs_epi16(magnitude, flipped)));
            }
        }
        quad += Q8_QUAD_BYTES;
        magnitudes += Q8_QUAD;
        masks += Q8_QUAD;
    }
    Q8_UNROLLED (r, rows)
        Q8_UNROLLED (p, panels)
            store(&tile->sums[r][first * Q8_PANEL + p * Q8_PANEL], sums[r][p]);
}

void q8_avx512_flip_multiply(const q8_tile *tile)
{
    Q8_WITH_1_TO_6(tile->rows.count, Q8_COVER_STRIP, multiply_panels, SUM_REGISTERS, tile);
}
