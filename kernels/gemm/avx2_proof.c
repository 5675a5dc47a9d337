/* Proves a row's chunks exact for "deep", and spills quads out of those it cannot. */
#include <string.h>

#include "kernels/gemm/avx2.h"

enum { MAX_CHUNKS = Q8_PART / Q8_STEP };

typedef struct {
    int8_t *codes;
    uint32_t *starts;
    q8_bounds bounds;
    size_t chunk_depth;
} row_proof;

/** The chunks that are not proved yet, and room for one more. */
typedef struct {
    size_t count;
    uint16_t chunks[MAX_CHUNKS + 1];
} chunk_list;

/* Two chunks are checked at a time, one in each 128-bit lane. */

Q8_TEMPLATE __m256i load_lanes(const void *bytes, size_t low, size_t high)
{
    return _mm256_loadu2_m128i((const __m128i *)((const char *)bytes + high),
                               (const __m128i *)((const char *)bytes + low));
}

/* These combine a lane's four quads, but keep each quad's two halves apart, as the kernel does. */

Q8_TEMPLATE __m256i fold_wrapping(__m256i quads)
{
    quads = _mm256_add_epi16(quads, _mm256_shuffle_epi32(quads, 0x4E));
    return _mm256_add_epi16(quads, _mm256_shuffle_epi32(quads, 0xB1));
}

Q8_TEMPLATE __m256i fold_saturating(__m256i quads)
{
    quads = _mm256_adds_epu16(quads, _mm256_shuffle_epi32(quads, 0x4E));
    return _mm256_adds_epu16(quads, _mm256_shuffle_epi32(quads, 0xB1));
}

Q8_TEMPLATE __m256i at_least(__m256i a, __m256i b)
{
    return _mm256_cmpeq_epi16(_mm256_max_epu16(a, b), a);
}

/** Writes both chunks' starts. The result has bits in its low or high half if that one is unsafe.
 */
Q8_TEMPLATE uint32_t check_chunks(const row_proof *proof, size_t low, size_t high, size_t depth)
{
    __m256i peaks = _mm256_setzero_si256();
    __m256i norms = peaks;
    __m256i starts = peaks;
    Q8_UNROLLED (step, depth / Q8_STEP) {
        const size_t low_k = low * depth + step * Q8_STEP;
        const size_t high_k = high * depth + step * Q8_STEP;
        const __m256i codes = load_lanes(proof->codes, low_k, high_k);
        Q8_UNROLLED (c, 2) {
            const __m256i corner = load_lanes(proof->bounds.corners[c], low_k, high_k);
            peaks = _mm256_max_epu16(peaks, _mm256_abs_epi16(_mm256_maddubs_epi16(corner, codes)));
        }
        norms = _mm256_adds_epu16(norms, pair_norms(codes));
        /* Starting from -128 * sum(a) turns sum(a * (w + 128)) into sum(a * w), modulo 2^16. */
        starts = _mm256_sub_epi16(starts, _mm256_maddubs_epi16(_mm256_set1_epi8(INT8_MIN), codes));
    }
    starts = fold_wrapping(starts);
    proof->starts[low] = (uint32_t)_mm256_extract_epi32(starts, 0);
    proof->starts[high] = (uint32_t)_mm256_extract_epi32(starts, 4);

    const __m256i limits = _mm256_blend_epi32(broadcast_quad(proof->bounds.limits + low),
                                              broadcast_quad(proof->bounds.limits + high), 0xF0);
    const __m256i may_saturate = at_least(peaks, _mm256_set1_epi16(INT16_MAX));
    const __m256i may_overflow = at_least(fold_saturating(norms), limits);
    return (uint32_t)_mm256_movemask_epi8(may_saturate | may_overflow);
}

Q8_TEMPLATE void keep_unsafe_of_depth(row_proof proof, chunk_list *list, size_t depth)
{
    const size_t count = list->count;
    size_t kept = 0;
    for (size_t i = 0; i < count; i += 2) {
        const uint16_t low = list->chunks[i];
        const uint16_t high = list->chunks[i + (i + 1 < count)];
        const uint32_t unsafe = check_chunks(&proof, low, high, depth);
        /* Without branches, which would be mispredicted. */
        list->chunks[kept] = low;
        kept += (unsafe & 0xFFFF) != 0;
        list->chunks[kept] = high;
        kept += (unsafe >> 16 != 0) & (high != low);
    }
    list->count = kept;
}

static void keep_unsafe(const row_proof *proof, chunk_list *list)
{
    if (proof->chunk_depth == Q8_STEP)
        keep_unsafe_of_depth(*proof, list, Q8_STEP);
    else if (proof->chunk_depth == 2 * Q8_STEP)
        keep_unsafe_of_depth(*proof, list, 2 * Q8_STEP);
    else
        keep_unsafe_of_depth(*proof, list, 4 * Q8_STEP);
}

/** Checks every chunk of a row, and lists the unsafe ones. */
static row_proof check_row(const q8_rows *rows, size_t row, const void *summary, int level,
                           chunk_list *unsafe)
{
    const row_proof proof = {
        .codes = rows->codes + row * rows->pitch,
        .starts = q8_starts_of(rows, row),
        .bounds = q8_avx2_bounds(summary, rows->depth, level),
        .chunk_depth = (size_t)Q8_STEP << level,
    };
    const uint16_t count = (uint16_t)q8_chunk_count(rows->depth, level);
    for (uint16_t i = 0; i < count; i++)
        unsafe->chunks[i] = i;
    unsafe->count = count;
    keep_unsafe(&proof, unsafe);
    return proof;
}

size_t q8_deep_count_unsafe(const q8_rows *rows, size_t row, const void *summary, int level)
{
    chunk_list unsafe;
    check_row(rows, row, summary, level, &unsafe);
    return unsafe.count;
}

/* ---- Spills ---- */

/** Where the quad with the chunk's heaviest pair is. That pair is the likeliest culprit. */
static size_t heaviest_quad(const row_proof *proof, size_t chunk)
{
    const size_t first = chunk * proof->chunk_depth;
    uint32_t best = UINT32_MAX; /* the complement of a norm, above the k of its pair */
    for (size_t k = first; k < first + proof->chunk_depth; k += Q8_STEP) {
        const __m128i norms = _mm256_castsi256_si128(pair_norms(load_lanes(proof->codes, k, k)));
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
    chunk_list unsafe;
    const row_proof proof = check_row(rows, row, summary, level, &unsafe);
    for (; unsafe.count; keep_unsafe(&proof, &unsafe)) {
        if (notes->spill_count + unsafe.count > q8_spill_capacity(rows->depth))
            return false;
        for (size_t i = 0; i < unsafe.count; i++) {
            const size_t k = heaviest_quad(&proof, unsafe.chunks[i]);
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
