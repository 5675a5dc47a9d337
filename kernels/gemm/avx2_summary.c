/* The extremes of a matrix over all its columns, from which "deep" is proved exact. */
#include <stdatomic.h>

#include "kernels/gemm/avx2.h"

/* With fewer columns, proving a row would cost more than it saves. */
enum { MIN_COLUMNS = 2 * Q8_PANEL };

/* Maxima come out the same in any order, so threads may raise them together. */
typedef _Atomic uint32_t maximum;

/** The summary's sections. A half is the first or the second pair of each quad. */
typedef struct {
    uint8_t *corners[2]; /* [k] */
    uint32_t *limits;    /* [level][slab] */
    maximum *norms;      /* [level][first slab of a chunk][half]: the sum of w^2 */
    maximum *pair_sums;  /* [k / 2]: (w0 + 128) + (w1 + 128) */
} sections;

static size_t padded_slabs(size_t k)
{
    return q8_padded_depth(k) / Q8_SLAB;
}

static sections sections_of(const void *summary, size_t k)
{
    sections at;
    at.corners[0] = (uint8_t *)summary;
    at.corners[1] = at.corners[0] + q8_padded_depth(k);
    at.limits = (uint32_t *)(at.corners[1] + q8_padded_depth(k));
    at.norms = (maximum *)(at.limits + Q8_LEVELS * padded_slabs(k));
    at.pair_sums = at.norms + 2 * Q8_LEVELS * padded_slabs(k);
    return at;
}

static size_t summary_bytes(size_t n, size_t k)
{
    if (n < MIN_COLUMNS || k > Q8_PART)
        return 0;
    const size_t padded = q8_padded_depth(k);
    return 2 * padded + (3 * Q8_LEVELS * padded_slabs(k) + padded / 2) * sizeof(uint32_t);
}

q8_bounds q8_avx2_bounds(const void *summary, size_t k, int level)
{
    const sections at = sections_of(summary, k);
    return (q8_bounds){{at.corners[0], at.corners[1]}, at.limits + level * padded_slabs(k)};
}

/* ---- Gathering ---- */

static void raise_to(maximum *most, uint32_t value)
{
    uint32_t seen = atomic_load_explicit(most, memory_order_relaxed);
    while (seen < value && !atomic_compare_exchange_weak(most, &seen, value))
        ;
}

/** One 32-bit value for each half and column of a panel. */
typedef struct {
    __m256i half[2][2];
} panel_values;

/** Raises `most[half]` to the largest value of that half in any column. */
static inline void raise_halves(maximum most[2], const panel_values *values)
{
    const __m256i first = _mm256_max_epu32(values->half[0][0], values->half[0][1]);
    const __m256i second = _mm256_max_epu32(values->half[1][0], values->half[1][1]);
    const __m256i both = _mm256_max_epu32(_mm256_unpacklo_epi32(first, second),
                                          _mm256_unpackhi_epi32(first, second));
    __m128i top = _mm_max_epu32(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1));
    top = _mm_max_epu32(top, _mm_unpackhi_epi64(top, top));
    raise_to(&most[0], (uint32_t)_mm_extract_epi32(top, 0));
    raise_to(&most[1], (uint32_t)_mm_extract_epi32(top, 1));
}

/** Adds the unsigned 16-bit `pairs` of the columns in vector `v`. */
static inline void add_pairs(panel_values *values, size_t v, __m256i pairs)
{
    __m256i(*half)[2] = values->half;
    half[0][v] = _mm256_add_epi32(half[0][v], pairs & _mm256_set1_epi32(0xFFFF));
    half[1][v] = _mm256_add_epi32(half[1][v], _mm256_srli_epi32(pairs, 16));
}

/** Takes in one slab's pair sums, and returns its norms. */
static inline panel_values add_slab(maximum *pair_sums, const uint8_t *slab)
{
    panel_values norms = {0};
    Q8_UNROLLED (q, Q8_SLAB_QUADS) {
        panel_values sums = {0};
        Q8_UNROLLED (v, 2) {
            const __m256i stored = load(slab + q * Q8_QUAD_BYTES + v * 32);
            add_pairs(&sums, v, _mm256_maddubs_epi16(stored, _mm256_set1_epi8(1)));
            add_pairs(&norms, v, pair_norms(stored ^ _mm256_set1_epi8(INT8_MIN)));
        }
        raise_halves(pair_sums + 2 * q, &sums);
    }
    return norms;
}

static inline void add_values(panel_values *total, const panel_values *more)
{
    Q8_UNROLLED (h, 2)
        Q8_UNROLLED (v, 2)
            total->half[h][v] = _mm256_add_epi32(total->half[h][v], more->half[h][v]);
}

static void add_segment(void *summary, size_t k, const uint8_t *segment, size_t first, size_t count)
{
    const sections at = sections_of(summary, k);
    const size_t end = (first + q8_padded_depth(count)) / Q8_SLAB;
    panel_values chunk_norms[Q8_LEVELS] = {0};
    for (size_t slab = first / Q8_SLAB; slab < end; slab++, segment += Q8_SLAB_BYTES) {
        const panel_values norms = add_slab(at.pair_sums + slab * Q8_SLAB / 2, segment);
        Q8_UNROLLED (level, Q8_LEVELS) {
            add_values(&chunk_norms[level], &norms);
            if ((slab + 1) % (1U << level) == 0) {
                const size_t chunk = level * padded_slabs(k) + (slab >> level << level);
                raise_halves(at.norms + 2 * chunk, &chunk_norms[level]);
                chunk_norms[level] = (panel_values){0};
            }
        }
    }
}

/* ---- Bounds ---- */

/** Codes whose squared norm is under this keep |sum(a * w)| within int16, by Cauchy-Schwarz. */
static uint32_t norm_limit(uint32_t weight_norm)
{
    const uint32_t largest_safe = INT16_MAX * INT16_MAX / (weight_norm ? weight_norm : 1);
    return (uint32_t)q8_min(largest_safe + 1, UINT16_MAX);
}

static void finish(void *summary, size_t k)
{
    const sections at = sections_of(summary, k);
    /* Stored pairs lie in a square that is cut off at u0 + u1 = pair sum; these are the cut's ends.
     */
    for (size_t pair = 0; pair < q8_padded_depth(k) / 2; pair++) {
        const uint8_t rest = (uint8_t)(q8_max(at.pair_sums[pair], UINT8_MAX) - UINT8_MAX);
        at.corners[0][2 * pair] = at.corners[1][2 * pair + 1] = UINT8_MAX;
        at.corners[0][2 * pair + 1] = at.corners[1][2 * pair] = rest;
    }
    for (size_t level = 0; level < Q8_LEVELS; level++)
        for (size_t slab = 0; slab < padded_slabs(k); slab++) {
            const size_t base = level * padded_slabs(k);
            const maximum *norms = at.norms + 2 * (base + (slab >> level << level));
            at.limits[base + slab] = norm_limit(norms[0]) | norm_limit(norms[1]) << 16;
        }
}

const q8_summary_ops q8_avx2_summary = {summary_bytes, add_segment, finish};
