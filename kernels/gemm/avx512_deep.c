/* "deep" on AVX-512BW, for a tile that avx512_proof.c has cut into exact chunks. */
#include "kernels/gemm/avx512_inner.h"
#include "kernels/gemm/prefetch.h"

/** One walk along the depth, for some rows and panels. */
typedef struct {
    const int8_t *codes;
    const char *starts;
    const uint8_t *weights;
    size_t pitch, panel_bytes;
    q8_quad_prefetch ahead;
    int32_t *sums;
    __m512i halves[Q8_AVX512_TILE_ROWS][Q8_STRIP_PANELS];
} pass;

typedef enum { FIRST_CHUNK, NEXT_CHUNK, SAME_CHUNK } quad_kind;

Q8_TEMPLATE void add_halves_to_sums(pass *at, size_t r, size_t panels)
{
    __asm__ volatile("" : "+r"(at->sums)); /* or GCC keeps every address on the stack */
    Q8_UNROLLED (p, panels)
        add_to_32_in_memory((__m512i *)(at->sums + r * Q8_STRIP + p * Q8_PANEL),
                            widen(at->halves[r][p]));
}

/** A chunk is widened during the next one's first quad, so that loads and stores are spread out. */
Q8_TEMPLATE void add_quad(pass *at, quad_kind kind, size_t panels, size_t rows)
{
    __m512i weights[Q8_STRIP_PANELS];
    load_quad(weights, at->weights, at->panel_bytes, panels);
    Q8_UNROLLED (r, rows) {
        if (kind == NEXT_CHUNK)
            add_halves_to_sums(at, r, panels);
        const __m512i codes = broadcast_from_row(at->codes, r, at->pitch);
        if (kind == SAME_CHUNK) {
            Q8_UNROLLED (p, panels)
                add_products(&at->halves[r][p], weights[p], codes);
        } else {
            const __m512i start = broadcast_from_row(at->starts, r, at->pitch);
            Q8_UNROLLED (p, panels)
                start_products(&at->halves[r][p], weights[p], codes, start);
        }
    }
    q8_prefetch_quad(&at->ahead, panels);
    at->weights += Q8_QUAD_BYTES;
    at->codes += Q8_QUAD;
    at->starts += kind == SAME_CHUNK ? 0 : sizeof(uint32_t);
}

Q8_TEMPLATE void multiply_panels(const q8_tile *tile, size_t first, size_t panels, size_t rows)
{
    pass at;
    at.codes = tile->rows.codes;
    at.starts = (const char *)starts_of(&tile->rows, 0);
    at.weights = tile->weights + first * tile->panel_bytes;
    at.pitch = tile->rows.pitch;
    at.panel_bytes = tile->panel_bytes;
    at.ahead = q8_quad_prefetch_for(tile, first, panels);
    at.sums = &tile->sums[0][first * Q8_PANEL];
    const uint8_t *length = lengths_of(&tile->rows, 0);
    const uint8_t *lengths_end = length + notes_of(&tile->rows, 0)->chunks;

    Q8_UNROLLED (r, rows) {
        const __m512i correction = broadcast_quad(&notes_of(&tile->rows, r)->correction);
        Q8_UNROLLED (p, panels)
            store(at.sums + r * Q8_STRIP + p * Q8_PANEL, correction);
    }
    add_quad(&at, FIRST_CHUNK, panels, rows);
    for (;;) {
        for (const int8_t *end = at.codes + (*length - 1U) * Q8_QUAD; at.codes != end;)
            add_quad(&at, SAME_CHUNK, panels, rows);
        if (++length == lengths_end)
            break;
        add_quad(&at, NEXT_CHUNK, panels, rows);
    }
    Q8_UNROLLED (r, rows)
        add_halves_to_sums(&at, r, panels);
}

Q8_TEMPLATE void add_spills(const q8_tile *tile, size_t panels)
{
    for (size_t row = 0; row < tile->rows.count; row++) {
        const q8_lone_codes *spill = spills_of(&tile->rows, row);
        const q8_lone_codes *end = spill + notes_of(&tile->rows, row)->spill_count;
        if (spill == end)
            continue;
        __m512i sums[Q8_STRIP_PANELS];
        Q8_UNROLLED (p, panels)
            sums[p] = load(tile->sums[row] + p * Q8_PANEL);
        for (; spill < end; spill++)
            Q8_UNROLLED (p, panels) {
                const __m512i weights =
                    load(tile->weights + spill->weights_at + p * tile->panel_bytes);
                add_to_32(&sums[p],
                          widen(_mm512_maddubs_epi16(weights, broadcast_quad(&spill->codes))));
            }
        Q8_UNROLLED (p, panels)
            store(tile->sums[row] + p * Q8_PANEL, sums[p]);
    }
}

void q8_avx512_deep_multiply(const q8_tile *tile)
{
    Q8_WITH_1_TO_6(tile->rows.count, Q8_COVER_STRIP, multiply_panels, SUM_REGISTERS, tile);
    Q8_WITH_1_TO_4(tile->panels, add_spills, tile);
}
