/*
 * "deep" adds the products of a whole chunk in 16 bits before it widens them. avx2_proof.c has
 * taken out the few quads that could make that inexact, so the inner loop tests nothing.
 */
#include "kernels/gemm/avx2.h"

/* A pass has 8 vectors of 16-bit sums, which leaves registers for only a few of their totals. */
enum { PASS_VECTORS = 8, TOTALS_IN_REGISTERS = 3, MAX_CHUNK_SLABS = 1 << (Q8_LEVELS - 1) };

/** One walk along the depth, for some rows and panels. */
typedef struct {
    const int8_t *codes;
    const char *starts;
    const uint8_t *weights;
    size_t pitch, panel_bytes;
    q8_prefetch next;
    int32_t *sums;
    __m256i totals[PASS_VECTORS]; /* [row][panel][2] */
} pass;

Q8_TEMPLATE void add_slab(pass *at, __m256i halves[PASS_VECTORS], bool is_first, size_t panels,
                          size_t rows)
{
    Q8_UNROLLED (q, Q8_SLAB_QUADS)
        Q8_UNROLLED (p, panels) {
            const uint8_t *quad = at->weights + p * at->panel_bytes + q * Q8_QUAD_BYTES;
            const __m256i weights[2] = {load(quad), load(quad + 32)};
            Q8_UNROLLED (r, rows) {
                const __m256i codes = broadcast_quad(at->codes + r * at->pitch + q * Q8_QUAD);
                __m256i *half = &halves[2 * (r * panels + p)];
                __m256i products[2];
                Q8_UNROLLED (h, 2)
                    products[h] = _mm256_maddubs_epi16(weights[h], codes);
                Q8_UNROLLED (h, 2) {
                    const bool starts_chunk = is_first && q == 0;
                    if (starts_chunk)
                        half[h] = products[h];
                    add_to_16(&half[h], starts_chunk ? broadcast_quad(at->starts + r * at->pitch)
                                                     : products[h]);
                }
            }
        }
    q8_prefetch_slab(&at->next, panels);
    at->codes += Q8_SLAB;
    at->starts += sizeof(uint32_t);
    at->weights += Q8_SLAB_BYTES;
}

Q8_TEMPLATE int32_t *sums_of(const pass *at, size_t vector, size_t panels)
{
    return at->sums + vector / (2 * panels) * Q8_STRIP + vector % (2 * panels) * 8;
}

Q8_TEMPLATE void add_chunk(pass *at, size_t slabs, size_t panels, size_t rows)
{
    __m256i halves[PASS_VECTORS];
    add_slab(at, halves, true, panels, rows);
    Q8_UNROLLED (slab, MAX_CHUNK_SLABS - 1)
        if (slab + 1 < slabs)
            add_slab(at, halves, false, panels, rows);
    Q8_UNROLLED (v, 2 * panels * rows)
        if (v < TOTALS_IN_REGISTERS)
            add_to_32(&at->totals[v], widen(halves[v]));
        else
            add_to_32_in_memory((__m256i *)sums_of(at, v, panels), widen(halves[v]));
}

Q8_TEMPLATE void multiply_chunks(const q8_tile *tile, size_t first, size_t panels, size_t rows,
                                 size_t chunk_slabs)
{
    pass at = {
        .codes = tile->rows.codes,
        .starts = (const char *)q8_starts_of(&tile->rows, 0),
        .weights = tile->weights + first * tile->panel_bytes,
        .pitch = tile->rows.pitch,
        .panel_bytes = tile->panel_bytes,
        .next = q8_prefetch_from_panel(tile, first),
        .sums = &tile->sums[0][first * Q8_PANEL],
    };
    const size_t slabs = q8_slab_count(tile->rows.depth);
    Q8_UNROLLED (v, 2 * panels * rows)
        if (v >= TOTALS_IN_REGISTERS)
            store(sums_of(&at, v, panels), _mm256_setzero_si256());
    for (size_t chunks = slabs / chunk_slabs; chunks; chunks--)
        add_chunk(&at, chunk_slabs, panels, rows);
    if (slabs % chunk_slabs)
        add_chunk(&at, slabs % chunk_slabs, panels, rows);
    Q8_UNROLLED (v, 2 * panels * rows)
        if (v < TOTALS_IN_REGISTERS)
            store(sums_of(&at, v, panels), at.totals[v]);
}

Q8_TEMPLATE void multiply_panels(const q8_tile *tile, size_t first, size_t panels, size_t rows)
{
    const int level = q8_notes_of(&tile->rows, 0)->level;
    if (level == 0)
        multiply_chunks(tile, first, panels, rows, 1);
    else if (level == 1)
        multiply_chunks(tile, first, panels, rows, 2);
    else
        multiply_chunks(tile, first, panels, rows, 4);
}

Q8_TEMPLATE void add_spills(const q8_tile *tile, size_t row, size_t panels)
{
    const q8_row_notes *notes = q8_notes_of(&tile->rows, row);
    const size_t panel_bytes = tile->panel_bytes;
    int32_t *out = tile->sums[row];
    __m256i sums[2 * Q8_STRIP_PANELS];
    Q8_UNROLLED (v, 2 * panels)
        sums[v] = _mm256_add_epi32(load(out + v * 8), broadcast_quad(&notes->shortfall));
    const q8_spill *spill = q8_spills_of(&tile->rows, row);
    for (const q8_spill *end = spill + notes->spill_count; spill < end; spill++) {
        const uint8_t *quad = tile->weights + spill->weights_at;
        Q8_UNROLLED (v, 2 * panels)
            add_to_32(&sums[v], flipped_products(quad + v / 2 * panel_bytes + v % 2 * 32,
                                                 broadcast_quad(spill->magnitudes),
                                                 broadcast_quad(spill->masks)));
    }
    Q8_UNROLLED (v, 2 * panels)
        store(out + v * 8, sums[v]);
}

void q8_deep_multiply(const q8_tile *tile)
{
    Q8_WITH_1_TO_4(tile->rows.count, Q8_COVER_STRIP, multiply_panels, PASS_VECTORS / 2, tile);
    for (size_t row = 0; row < tile->rows.count; row++)
        if (q8_notes_of(&tile->rows, row)->spill_count)
            Q8_WITH_1_TO_4(tile->panels, add_spills, tile, row);
}
