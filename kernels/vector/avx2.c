/* The elementwise kernels for AVX2 with FMA. */
#include <immintrin.h>

#define LANES 8
#include "kernels/vector/simd.h"

static inline __m256d low_doubles(floats x)
{
    return _mm256_cvtps_pd(_mm256_castps256_ps128(x));
}

static inline __m256d high_doubles(floats x)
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

INLINE void add_to_doubles(double sums[LANES], floats x)
{
    _mm256_storeu_pd(sums, _mm256_loadu_pd(sums) + low_doubles(x));
    _mm256_storeu_pd(sums + 4, _mm256_loadu_pd(sums + 4) + high_doubles(x));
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

INLINE bool any(ints mask)
{
    return _mm256_movemask_ps((floats)mask) != 0;
}

INLINE ints load_bytes(const void *in, q8_dtype dtype)
{
    const __m128i bytes = _mm_loadl_epi64(in);
    return (ints)(dtype == Q8_INT8 ? _mm256_cvtepi8_epi32(bytes) : _mm256_cvtepu8_epi32(bytes));
}

INLINE void store_bytes(void *out, const ints codes[VECTORS], q8_dtype dtype)
{
    const __m256i low = _mm256_packs_epi32((__m256i)codes[0], (__m256i)codes[1]);
    const __m256i high = _mm256_packs_epi32((__m256i)codes[2], (__m256i)codes[3]);
    const __m256i bytes =
        dtype == Q8_INT8 ? _mm256_packs_epi16(low, high) : _mm256_packus_epi16(low, high);
    /* Packing works within each half of a register, which interleaves the groups of four. */
    const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    _mm256_storeu_si256(out, _mm256_permutevar8x32_epi32(bytes, order));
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
    return _mm256_setr_m128(_mm256_cvtpd_ps(low_int_doubles(a) - low_int_doubles(b)),
                            _mm256_cvtpd_ps(high_int_doubles(a) - high_int_doubles(b)));
}

const q8_vector_kernels q8_vector_avx2 = SIMD_KERNELS;
