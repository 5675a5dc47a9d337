/* The elementwise kernels for AVX-512 F, BW and VL. */
#include <immintrin.h>

#define LANES 16
#define HAS_MASKS
#include "kernels/vector/simd.h"

static inline __mmask64 first_bytes(size_t size)
{
    return size >= sizeof(floats) ? UINT64_MAX : (UINT64_C(1) << size) - 1;
}

INLINE floats load_masked(const void *in, size_t size, floats filler)
{
    return (floats)_mm512_mask_loadu_epi8((__m512i)filler, first_bytes(size), in);
}

INLINE void store_masked(void *out, size_t size, floats x)
{
    _mm512_mask_storeu_epi8(out, first_bytes(size), (__m512i)x);
}

static inline __m256i low_half(ints x)
{
    return _mm512_castsi512_si256((__m512i)x);
}

static inline __m256i high_half(ints x)
{
    return _mm512_extracti64x4_epi64((__m512i)x, 1);
}

static inline ints join(__m256i low, __m256i high)
{
    return (ints)_mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1);
}

INLINE doubles low_doubles(floats x)
{
    return _mm512_cvtps_pd((__m256)low_half((ints)x));
}

INLINE doubles high_doubles(floats x)
{
    return _mm512_cvtps_pd((__m256)high_half((ints)x));
}

static inline doubles low_int_doubles(ints x)
{
    return _mm512_cvtepi32_pd(low_half(x));
}

static inline doubles high_int_doubles(ints x)
{
    return _mm512_cvtepi32_pd(high_half(x));
}

INLINE doubles load_doubles(const float *in)
{
    return _mm512_cvtps_pd(_mm256_loadu_ps(in));
}

INLINE void store_doubles(float *out, doubles x)
{
    _mm256_storeu_ps(out, _mm512_cvtpd_ps(x));
}

INLINE doubles fused_doubles(doubles a, doubles b, doubles c)
{
    return _mm512_fmadd_pd(a, b, c);
}

INLINE floats narrow(doubles low, doubles high)
{
    return (floats)join((__m256i)_mm512_cvtpd_ps(low), (__m256i)_mm512_cvtpd_ps(high));
}

/* Both instructions give their second operand if either is NaN. */

INLINE floats at_least(floats x, floats limit)
{
    return _mm512_max_ps(limit, x);
}

INLINE floats at_most(floats x, floats limit)
{
    return _mm512_min_ps(limit, x);
}

INLINE ints larger_ints(ints a, ints b)
{
    return (ints)_mm512_max_epi32((__m512i)a, (__m512i)b);
}

INLINE floats fused(floats a, floats b, floats c)
{
    return _mm512_fmadd_ps(a, b, c);
}

INLINE ints round_to_ints(floats x)
{
    return (ints)_mm512_cvtps_epi32(x);
}

INLINE bool any(ints x)
{
    return _mm512_test_epi32_mask((__m512i)x, (__m512i)x) != 0;
}

INLINE ints load_bytes(const void *in, q8_dtype dtype)
{
    const __m128i bytes = _mm_loadu_si128(in);
    return (ints)(dtype == Q8_INT8 ? _mm512_cvtepi8_epi32(bytes) : _mm512_cvtepu8_epi32(bytes));
}

/* Shuffling and packing both work within each quarter of a register, and so undo each other. */

INLINE void spread_bytes(words bytes, uint16_t high, ints lanes[VECTORS])
{
    const __mmask64 lowest_bytes = 0x1111111111111111;
    const __m512i top = (__m512i)splat_int((int32_t)((uint32_t)high << 16));
    const ints first = {0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3};
    EACH_VECTOR (v)
        lanes[v] = (ints)_mm512_mask_shuffle_epi8(top, lowest_bytes, (__m512i)bytes,
                                                  (__m512i)(first + 4 * (int32_t)v));
}

static inline __m512i narrow_to_shorts(const ints two[2])
{
    return _mm512_packs_epi32((__m512i)two[0], (__m512i)two[1]);
}

static inline __m512i narrow_to_bytes(__m512i first, __m512i second, q8_dtype dtype)
{
    return dtype == Q8_INT8 ? _mm512_packs_epi16(first, second)
                            : _mm512_packus_epi16(first, second);
}

INLINE words gather_bytes(const ints lanes[VECTORS], int16_t zero_point, q8_dtype dtype)
{
    const __m512i offset = _mm512_set1_epi16(zero_point);
    return (words)narrow_to_bytes(_mm512_adds_epi16(narrow_to_shorts(lanes), offset),
                                  _mm512_adds_epi16(narrow_to_shorts(lanes + 2), offset), dtype);
}

INLINE void store_bytes(void *out, const ints codes[VECTORS], q8_dtype dtype)
{
    const __m512i groups_of_four =
        narrow_to_bytes(narrow_to_shorts(codes), narrow_to_shorts(codes + 2), dtype);
    const ints order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    store(out, (floats)_mm512_permutexvar_epi32((__m512i)order, groups_of_four));
}

static inline __m256i round_and_saturate(doubles quotient, doubles zero_point)
{
    const doubles code = _mm512_roundscale_pd(quotient, _MM_FROUND_TO_NEAREST_INT) + zero_point;
    /* The conversion gives INT32_MIN for all that is out of range. */
    return _mm512_cvtpd_epi32(_mm512_min_pd(code, _mm512_set1_pd(INT32_MAX)));
}

INLINE ints quantize_to_int32(floats x, floats scale, ints zero_point)
{
    return join(
        round_and_saturate(low_doubles(x) / low_doubles(scale), low_int_doubles(zero_point)),
        round_and_saturate(high_doubles(x) / high_doubles(scale), high_int_doubles(zero_point)));
}

INLINE floats exact_difference(ints a, ints b)
{
    return narrow(low_int_doubles(a) - low_int_doubles(b),
                  high_int_doubles(a) - high_int_doubles(b));
}

const q8_vector_kernels q8_vector_avx512 = SIMD_KERNELS;
