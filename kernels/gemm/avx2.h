/*
 * What the AVX2 files share. vpmaddubsw, the only byte multiply, saturates each pair of products
 * at 16 bits; "flip" and "deep" are two exact ways to use it. docs/gemm.md has their proofs.
 */
#pragma once

#include <immintrin.h>

#include "kernels/gemm/kernel.h"
#include "kernels/gemm/unroll.h"

enum {
    Q8_AVX2_TILE_ROWS = 4,
    Q8_LEVELS = 3, /* deep widens after each chunk of 2^level slabs */
    Q8_FLIP = -1,  /* in place of a level */
};

/* ---- A row's notes ---- */

/** A quad that deep could not prove safe. It is multiplied apart, the way flip does it. */
typedef struct {
    uint32_t weights_at; /* bytes into a panel */
    uint8_t magnitudes[Q8_QUAD], masks[Q8_QUAD];
} q8_spill;

/**
 * Follows a row's padded codes, and is followed by as many bytes again. For flip those are masks,
 * and the codes have become magnitudes. For deep they are a start for each slab, then the spills.
 */
typedef struct {
    _Alignas(Q8_ALIGNMENT) int level; /* the same for all rows of a tile */
    int32_t shortfall;                /* the sum of the magnitudes of negative flipped codes */
    size_t spill_count;
} q8_row_notes;

static inline q8_row_notes *q8_notes_of(const q8_rows *rows, size_t row)
{
    return (q8_row_notes *)(rows->codes + row * rows->pitch + q8_padded_depth(rows->depth));
}

static inline uint8_t *q8_masks_of(const q8_rows *rows, size_t row)
{
    return (uint8_t *)(q8_notes_of(rows, row) + 1);
}

/** For each slab, the pair of 16-bit values that the sums of its chunk start from. */
static inline uint32_t *q8_starts_of(const q8_rows *rows, size_t row)
{
    return (uint32_t *)(q8_notes_of(rows, row) + 1);
}

static inline size_t q8_spill_capacity(size_t depth)
{
    return q8_padded_depth(depth) / Q8_SLAB;
}

static inline q8_spill *q8_spills_of(const q8_rows *rows, size_t row)
{
    return (q8_spill *)(q8_starts_of(rows, row) + q8_padded_depth(rows->depth) / Q8_SLAB);
}

_Static_assert(sizeof(uint32_t) + sizeof(q8_spill) <= Q8_SLAB, "a start and a spill for each step");

static inline size_t q8_chunk_count(size_t depth, int level)
{
    return (q8_slab_count(depth) + (1U << level) - 1) >> level;
}

/* ---- The summary of the weights ---- */

/** What deep's proofs need to know about all columns. */
typedef struct {
    const uint8_t *corners[2]; /* for each pair of k, two weight pairs that bound every column's */
    const uint32_t *limits;    /* for each slab, 16-bit bounds on its chunk's squared norms */
} q8_bounds;

extern const q8_summary_ops q8_avx2_summary;

q8_bounds q8_avx2_bounds(const void *summary, size_t k, int level);

/* ---- The two methods ---- */

void q8_flip_encode(const q8_rows *rows);
void q8_flip_multiply(const q8_tile *tile);

/** How many chunks of the row would need a spill at this level. It changes only the notes. */
size_t q8_deep_count_unsafe(const q8_rows *rows, size_t row, const void *summary, int level);
/** Returns false, with the codes as they were, if a row has no room for its spills. */
bool q8_deep_encode(const q8_rows *rows, const void *summary, int level);
void q8_deep_multiply(const q8_tile *tile);

/* ---- Prefetching ---- */

Q8_TEMPLATE void q8_prefetch_lines(q8_prefetch *next, size_t count)
{
    Q8_UNROLLED (i, count)
        __builtin_prefetch(next->from + i * Q8_QUAD_BYTES, 0, 2);
    next->from += count * Q8_QUAD_BYTES;
}

/** The share of one slab of `panels` panels. A loop here would cost more than the tests do. */
Q8_TEMPLATE void q8_prefetch_slab(q8_prefetch *next, size_t panels)
{
    if (next->lines == 0)
        return;
    q8_prefetch_lines(next, panels);
    if (next->lines == 1)
        return;
    q8_prefetch_lines(next, panels);
    if (next->lines == 2)
        return;
    q8_prefetch_lines(next, 2 * panels);
}

/* ---- Vectors ---- */

Q8_TEMPLATE __m256i load(const void *from)
{
    return _mm256_loadu_si256(from);
}

Q8_TEMPLATE void store(void *to, __m256i value)
{
    _mm256_storeu_si256(to, value);
}

Q8_TEMPLATE __m256i broadcast_quad(const void *from)
{
    return _mm256_broadcastd_epi32(_mm_loadu_si32(from));
}

/** Adds neighbouring 16-bit lanes into 32 bits. */
Q8_TEMPLATE __m256i widen(__m256i halves)
{
    return _mm256_madd_epi16(halves, _mm256_set1_epi16(1));
}

/** x0^2 + x1^2 for each pair of signed bytes, unsigned. |x| * -|x| is exact even for two -128s. */
Q8_TEMPLATE __m256i pair_norms(__m256i bytes)
{
    const __m256i magnitudes = _mm256_abs_epi8(bytes);
    const __m256i negated = _mm256_sub_epi8(_mm256_setzero_si256(), magnitudes);
    return _mm256_abs_epi16(_mm256_maddubs_epi16(magnitudes, negated));
}

/*
 * Sums are added to in assembly. Otherwise GCC regroups and copies them, and runs out of registers.
 */

Q8_TEMPLATE void add_to_16(__m256i *sums, __m256i more)
{
    __asm__ volatile("vpaddw %1, %0, %0" : "+x"(*sums) : "x"(more));
}

Q8_TEMPLATE void add_to_32(__m256i *sums, __m256i more)
{
    __asm__ volatile("vpaddd %1, %0, %0" : "+x"(*sums) : "x"(more));
}

Q8_TEMPLATE void add_to_32_in_memory(__m256i *sums, __m256i more)
{
    __asm__ volatile("vpaddd %0, %1, %1; vmovdqa %1, %0" : "=m"(*sums), "+x"(more) : "m"(*sums));
}

/** flip's products of one quad and 8 columns, which are short by the negative codes' magnitudes. */
Q8_TEMPLATE __m256i flipped_products(const uint8_t *weights, __m256i magnitudes, __m256i masks)
{
    return widen(_mm256_maddubs_epi16(magnitudes, _mm256_xor_si256(load(weights), masks)));
}
