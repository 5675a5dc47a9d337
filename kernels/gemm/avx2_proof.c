/* Proves a row's chunks exact for "deep", and spills quads out of those it cannot. */
#include <string.h>

#include "kernels/gemm/avx2.h"

/* A group of slabs is checked at once, and a span's verdicts fill a mask, one bit for each slab. */
enum { GROUP_SLABS = 8, GROUP_VECTORS = 4, SPAN_SLABS = 64 };

_Static_assert(Q8_ROW_PADDING % (GROUP_SLABS * Q8_SLAB) == 0, "rows hold whole groups");

typedef struct {
    int8_t *codes;
    uint32_t *starts;
    size_t slabs;
    q8_bounds bounds;
    int level;
} row_proof;

static row_proof proof_for(const q8_rows *rows, size_t row, const void *summary, int level)
{
    return (row_proof){
        .codes = rows->codes + row * rows->pitch,
        .starts = q8_starts_of(rows, row),
        .slabs = q8_slab_count(rows->depth),
        .bounds = q8_avx2_bounds(summary, rows->depth, level),
        .level = level,
    };
}

/* ---- Checks ---- */

typedef enum { WRAPPING, SATURATING } addition;

Q8_TEMPLATE __m256i add(addition kind, __m256i a, __m256i b)
{
    return kind == WRAPPING ? _mm256_add_epi16(a, b) : _mm256_adds_epu16(a, b);
}

/**
 * Adds up the quads of each chunk, keeping their two 16-bit halves apart as the kernel does.
 * Lane i of the result has the totals of the chunk that holds slab i.
 */
Q8_TEMPLATE __m256i chunk_totals(addition kind, const __m256i quads[GROUP_VECTORS], int level)
{
    __m256i pairs[2];
    Q8_UNROLLED (i, 2)
        pairs[i] = add(kind, _mm256_unpacklo_epi32(quads[2 * i], quads[2 * i + 1]),
                       _mm256_unpackhi_epi32(quads[2 * i], quads[2 * i + 1]));
    __m256i totals = add(kind, _mm256_unpacklo_epi64(pairs[0], pairs[1]),
                         _mm256_unpackhi_epi64(pairs[0], pairs[1]));
    totals = _mm256_permutevar8x32_epi32(totals, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    if (level >= 1)
        totals = add(kind, totals, _mm256_shuffle_epi32(totals, _MM_SHUFFLE(2, 3, 0, 1)));
    if (level >= 2)
        totals = add(kind, totals, _mm256_shuffle_epi32(totals, _MM_SHUFFLE(1, 0, 3, 2)));
    return totals;
}

/** All ones for each pair of codes at `k` whose products could saturate in some column. */
Q8_TEMPLATE __m256i may_saturate(const q8_bounds *bounds, size_t k, __m256i codes)
{
    const __m256i first = _mm256_maddubs_epi16(load(bounds->corners[0] + k), codes);
    const __m256i second = _mm256_maddubs_epi16(load(bounds->corners[1] + k), codes);
    /* A sum that saturated has a magnitude of 32767 or 32768. */
    const __m256i peak = _mm256_max_epu16(_mm256_abs_epi16(first), _mm256_abs_epi16(second));
    return _mm256_srai_epi16(_mm256_add_epi16(peak, _mm256_set1_epi16(1)), 15);
}

/**
 * Writes the starts of the group from slab `first` on, and marks each unsafe chunk's first slab.
 */
static inline uint64_t check_group(const row_proof *proof, size_t first)
{
    static const uint8_t first_slabs[Q8_LEVELS] = {0xFF, 0x55, 0x11};
    __m256i norms[GROUP_VECTORS];
    __m256i offsets[GROUP_VECTORS];
    Q8_UNROLLED (v, GROUP_VECTORS) {
        const size_t k = first * Q8_SLAB + v * sizeof(__m256i);
        const __m256i codes = load(proof->codes + k);
        /* A norm of all ones is under no limit. */
        norms[v] = pair_norms(codes) | may_saturate(&proof->bounds, k, codes);
        offsets[v] = _mm256_maddubs_epi16(_mm256_set1_epi8(INT8_MIN), codes);
    }
    const __m256i zero = _mm256_setzero_si256();
    const __m256i room = _mm256_subs_epu16(load(proof->bounds.limits + first),
                                           chunk_totals(SATURATING, norms, proof->level));
    const __m256i is_safe = _mm256_cmpeq_epi32(_mm256_cmpeq_epi16(room, zero), zero);
    const uint64_t unsafe = first_slabs[proof->level] & ~_mm256_movemask_ps((__m256)is_safe);

    /* Starting from -128 * sum(a) turns sum(a * (w + 128)) into sum(a * w), modulo 2^16. */
    store(proof->starts + first,
          _mm256_sub_epi16(zero, chunk_totals(WRAPPING, offsets, proof->level)));
    return unsafe;
}

static uint64_t check_span(row_proof proof, size_t span)
{
    uint64_t unsafe = 0;
    for (size_t at = 0; at < q8_min(SPAN_SLABS, proof.slabs - span); at += GROUP_SLABS)
        unsafe |= check_group(&proof, span + at) << at;
    return unsafe;
}

/** The same, but only for the groups that have a slab in `changed`. */
static uint64_t check_again(row_proof proof, size_t span, uint64_t changed)
{
    uint64_t unsafe = 0;
    while (changed) {
        const size_t at = (size_t)__builtin_ctzll(changed) / GROUP_SLABS * GROUP_SLABS;
        unsafe |= check_group(&proof, span + at) << at;
        changed &= ~(UINT64_C(0xFF) << at);
    }
    return unsafe;
}

size_t q8_deep_count_unsafe(const q8_rows *rows, size_t row, const void *summary, int level)
{
    const row_proof proof = proof_for(rows, row, summary, level);
    size_t count = 0;
    for (size_t span = 0; span < proof.slabs; span += SPAN_SLABS)
        count += (size_t)__builtin_popcountll(check_span(proof, span));
    return count;
}

/* ---- Spills ---- */

/** Where the quad with the chunk's heaviest pair is. That pair is the likeliest culprit. */
static size_t heaviest_quad(const row_proof *proof, size_t first_slab)
{
    const size_t first = first_slab * Q8_SLAB;
    uint32_t best = UINT32_MAX; /* the complement of a norm, above the k of its pair */
    for (size_t k = first; k < first + (Q8_SLAB << proof->level); k += Q8_SLAB) {
        const __m256i codes = _mm256_zextsi128_si256(_mm_loadu_si128((void *)(proof->codes + k)));
        const __m128i norms = _mm256_castsi256_si128(pair_norms(codes));
        const uint32_t found = (uint32_t)_mm_cvtsi128_si32(_mm_minpos_epu16(~norms));
        const uint32_t candidate = found << 16 | (uint32_t)(k + 2 * (found >> 16));
        best = candidate < best ? candidate : best;
    }
    return (best & 0xFFFF) / Q8_QUAD * Q8_QUAD;
}

/** Moves the quad at `k` into `spill`, encoded as flip does it, and returns its shortfall. */
static int32_t take_out(int8_t *codes, size_t k, q8_spill *spill)
{
    const __m128i zero = _mm_setzero_si128();
    const __m128i quad = _mm_loadu_si32(codes + k);
    const __m128i negative = _mm_cmpgt_epi8(zero, quad);
    memset(codes + k, 0, Q8_QUAD);
    spill->weights_at = (uint32_t)(k * Q8_PANEL);
    _mm_storeu_si32(spill->magnitudes, _mm_abs_epi8(quad));
    _mm_storeu_si32(spill->masks, negative ^ _mm_set1_epi8(INT8_MIN));
    return _mm_cvtsi128_si32(_mm_sad_epu8(_mm_abs_epi8(quad) & negative, zero));
}

static void put_back(const q8_rows *rows, size_t row)
{
    const q8_spill *spills = q8_spills_of(rows, row);
    for (size_t s = 0; s < q8_notes_of(rows, row)->spill_count; s++) {
        int8_t *quad = rows->codes + row * rows->pitch + spills[s].weights_at / Q8_PANEL;
        for (size_t i = 0; i < Q8_QUAD; i++) {
            const int magnitude = spills[s].magnitudes[i];
            quad[i] = (int8_t)(spills[s].masks[i] == 0x80 ? magnitude : -magnitude);
        }
    }
}

/** Every round takes one quad from each unsafe chunk. A chunk of zeros is safe, so rounds end. */
static bool encode_row(const q8_rows *rows, size_t row, const void *summary, int level)
{
    q8_row_notes *notes = q8_notes_of(rows, row);
    q8_spill *spills = q8_spills_of(rows, row);
    *notes = (q8_row_notes){.level = level};
    const row_proof proof = proof_for(rows, row, summary, level);
    for (size_t span = 0; span < proof.slabs; span += SPAN_SLABS)
        for (uint64_t unsafe = check_span(proof, span); unsafe;
             unsafe = check_again(proof, span, unsafe)) {
            if (notes->spill_count + __builtin_popcountll(unsafe) > q8_spill_capacity(rows->depth))
                return false;
            for (uint64_t left = unsafe; left; left &= left - 1) {
                const size_t k = heaviest_quad(&proof, span + __builtin_ctzll(left));
                notes->shortfall += take_out(proof.codes, k, &spills[notes->spill_count++]);
            }
        }
    return true;
}

bool q8_deep_encode(const q8_rows *rows, const void *summary, int level)
{
    for (size_t row = 0; row < rows->count; row++)
        if (!encode_row(rows, row, summary, level)) {
            for (size_t touched = 0; touched <= row; touched++)
                put_back(rows, touched);
            return false;
        }
    return true;
}
