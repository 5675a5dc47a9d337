/* The elementwise kernels for AVX2 with FMA. */
#include <immintrin.h>

#define LANES 8
#include "kernels/vector/simd.h"

INLINE doubles low_doubles(floats x)
{
    return _mm256_cvtps_pd(_mm256_castps256_ps128(x));
}

INLINE doubles high_doubles(floats x)
{
    return _mm256_cvtps_pd(_mm256_extractf128_ps(x, 1));
}

static inline __m256d low_int_doubles(ints x)
{
    return _mm256_cvtepi32_pd(_mm256_castsi256_si128((__m256i)x));
}

static inline __m256d high_int_doubles(ints x)
{
    return _mm256_cvtepi32_pd(_mm256_extracti128_si256((__m256i)x, 1));
}

/* Both instructions give their second operand if either is NaN. */

INLINE floats at_least(floats x, floats limit)
{
    return _mm256_max_ps(limit, x);
}

INLINE floats at_most(floats x, floats limit)
{
    return _mm256_min_ps(limit, x);
}

INLINE doubles load_doubles(const float *in)
{
    return _mm256_cvtps_pd(_mm_loadu_ps(in));
}

INLINE void store_doubles(float *out, doubles x)
{
    _mm_storeu_ps(out, _mm256_cvtpd_ps(x));
}

INLINE doubles fused_doubles(doubles a, doubles b, doubles c)
{
    return _mm256_fmadd_pd(a, b, c);
}

INLINE floats narrow(doubles low, doubles high)
{
    return _mm256_setr_m128(_mm256_cvtpd_ps(low), _mm256_cvtpd_ps(high));
}

INLINE ints larger_ints(ints a, ints b)
{
    return (ints)_mm256_max_epi32((__m256i)a, (__m256i)b);
}

INLINE floats fused(floats a, floats b, floats c)
{
    return _mm256_fmadd_ps(a, b, c);
}

INLINE ints round_to_ints(floats x)
{
    return (ints)_mm256_cvtps_epi32(x);
}

INLINE bool any(ints x)
{
    return !_mm256_testz_si256((__m256i)x, (__m256i)x);
}

INLINE ints load_bytes(const void *in, q8_dtype dtype)
{
    const __m128i bytes = _mm_loadl_epi64(in);
    return (ints)(dtype == Q8_INT8 ? _mm256_cvtepi8_epi32(bytes) : _mm256_cvtepu8_epi32(bytes));
}

/* Shuffling and packing both work within each half of a register, and so undo each other. */

/** Makes four lanes from the bytes of lane `data`, each below the upper bytes of lane `top`. */
static inline ints spread_lane(__m256i bytes, int32_t data, int32_t top)
{
    const int32_t zero = 0x80;
    const int32_t first = 4 * data | zero << 8 | (4 * top + 2) << 16 | (4 * top + 3) << 24;
    return (ints)_mm256_shuffle_epi8(bytes, (__m256i)(first + (ints){0, 1, 2, 3, 0, 1, 2, 3}));
}

INLINE void spread_bytes(words bytes, uint16_t high, ints lanes[VECTORS])
{
    const __m256i top = _mm256_set1_epi16((int16_t)high);
    const __m256i top_last = _mm256_blend_epi32((__m256i)bytes, top, 0x88);
    const __m256i top_first = _mm256_blend_epi32((__m256i)bytes, top, 0x11);
    lanes[0] = spread_lane(top_last, 0, 3);
    lanes[1] = spread_lane(top_last, 1, 3);
    lanes[2] = spread_lane(top_last, 2, 3);
    lanes[3] = spread_lane(top_first, 3, 0);
}

static inline __m256i narrow_to_shorts(const ints two[2])
{
    return _mm256_packs_epi32((__m256i)two[0], (__m256i)two[1]);
}

static inline __m256i narrow_to_bytes(__m256i first, __m256i second, q8_dtype dtype)
{
    return dtype == Q8_INT8 ? _mm256_packs_epi16(first, second)
                            : _mm256_packus_epi16(first, second);
}

INLINE words gather_bytes(const ints lanes[VECTORS], int16_t zero_point, q8_dtype dtype)
{
    const __m256i offset = _mm256_set1_epi16(zero_point);
    return (words)narrow_to_bytes(_mm256_adds_epi16(narrow_to_shorts(lanes), offset),
                                  _mm256_adds_epi16(narrow_to_shorts(lanes + 2), offset), dtype);
}

INLINE void store_bytes(void *out, const ints codes[VECTORS], q8_dtype dtype)
{
    const __m256i groups_of_four =
        narrow_to_bytes(narrow_to_shorts(codes), narrow_to_shorts(codes + 2), dtype);
    const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    _mm256_storeu_si256(out, _mm256_permutevar8x32_epi32(groups_of_four, order));
}

static inline __m128i round_and_saturate(__m256d quotient, __m256d zero_point)
{
    const __m256d code = _mm256_round_pd(quotient, _MM_FROUND_NINT) + zero_point;
    /* The conversion gives INT32_MIN for all that is out of range. */
    return _mm256_cvtpd_epi32(_mm256_min_pd(code, _mm256_set1_pd(INT32_MAX)));
}

INLINE ints quantize_to_int32(floats x, floats scale, ints zero_point)
{
    return (ints)_mm256_setr_m128i(
        round_and_saturate(low_doubles(x) / low_doubles(scale), low_int_doubles(zero_point)),
        round_and_saturate(high_doubles(x) / high_doubles(scale), high_int_doubles(zero_point)));
}

INLINE floats exact_difference(ints a, ints b)
{
    return narrow(low_int_doubles(a) - low_int_doubles(b),
                  high_int_doubles(a) - high_int_doubles(b));
}

const q8_vector_kernels q8_vector_avx2 = SIMD_KERNELS;
