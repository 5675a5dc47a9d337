/* The part of immintrin.h for the AVX-512 elementwise kernels. */
#ifndef Q8_TESTS_SIMDE_AVX512_VECTOR_H
#define Q8_TESTS_SIMDE_AVX512_VECTOR_H

#include <math.h>
#include <stdint.h>

#include <simde/x86/avx512/adds.h>
#include <simde/x86/avx512/cast.h>
#include <simde/x86/avx512/extract.h>
#include <simde/x86/avx512/insert.h>
#include <simde/x86/avx512/max.h>
#include <simde/x86/avx512/min.h>
#include <simde/x86/avx512/packs.h>
#include <simde/x86/avx512/packus.h>
#include <simde/x86/avx512/permutexvar.h>
#include <simde/x86/avx512/roundscale.h>
#include <simde/x86/avx512/set1.h>
#include <simde/x86/avx512/shuffle.h>
#include <simde/x86/avx512/test.h>

/* Called, not inlined: every unrolled copy of an emulated instruction is a loop to compile. */
#define INLINE __attribute__((noinline, unused)) static

#define __m128i simde__m128i
#define __m256 simde__m256
#define __mmask64 simde__mmask64
#define _MM_FROUND_TO_NEAREST_INT SIMDE_MM_FROUND_TO_NEAREST_INT
#define _mm_loadu_si128 simde_mm_loadu_si128
#define _mm256_loadu_ps simde_mm256_loadu_ps
#define _mm256_storeu_ps simde_mm256_storeu_ps
#define _mm512_adds_epi16 simde_mm512_adds_epi16
#define _mm512_castsi256_si512 simde_mm512_castsi256_si512
#define _mm512_castsi512_si256 simde_mm512_castsi512_si256
#define _mm512_extracti64x4_epi64 simde_mm512_extracti64x4_epi64
#define _mm512_inserti64x4 simde_mm512_inserti64x4
#define _mm512_mask_shuffle_epi8 simde_mm512_mask_shuffle_epi8
#define _mm512_max_epi32 simde_mm512_max_epi32
#define _mm512_max_ps simde_mm512_max_ps
#define _mm512_min_pd simde_mm512_min_pd
#define _mm512_min_ps simde_mm512_min_ps
#define _mm512_packs_epi16 simde_mm512_packs_epi16
#define _mm512_packs_epi32 simde_mm512_packs_epi32
#define _mm512_packus_epi16 simde_mm512_packus_epi16
#define _mm512_permutexvar_epi32 simde_mm512_permutexvar_epi32
#define _mm512_roundscale_pd simde_mm512_roundscale_pd
#define _mm512_set1_epi16 simde_mm512_set1_epi16
#define _mm512_set1_pd simde_mm512_set1_pd
#define _mm512_test_epi32_mask simde_mm512_test_epi32_mask

/* ---- What SIMDe 0.7 lacks, or rounds twice ---- */

#define _mm512_cvtepi32_pd q8_emulated_cvtepi32_pd
#define _mm512_cvtepi8_epi32 q8_emulated_cvtepi8_epi32
#define _mm512_cvtepu8_epi32 q8_emulated_cvtepu8_epi32
#define _mm512_cvtpd_epi32 q8_emulated_cvtpd_epi32
#define _mm512_cvtpd_ps q8_emulated_cvtpd_ps
#define _mm512_cvtps_epi32 q8_emulated_cvtps_epi32
#define _mm512_cvtps_pd q8_emulated_cvtps_pd
#define _mm512_fmadd_pd q8_emulated_fmadd_pd
#define _mm512_fmadd_ps q8_emulated_fmadd_ps
#define _mm512_mask_loadu_epi8 q8_emulated_mask_loadu_epi8
#define _mm512_mask_storeu_epi8 q8_emulated_mask_storeu_epi8

typedef int8_t q8_int8x16 __attribute__((vector_size(16)));
typedef uint8_t q8_uint8x16 __attribute__((vector_size(16)));
typedef int32_t q8_int32x8 __attribute__((vector_size(32)));
typedef int32_t q8_int32x16 __attribute__((vector_size(64)));

INLINE simde__m512d q8_emulated_cvtepi32_pd(simde__m256i x)
{
    return __builtin_convertvector((q8_int32x8)x, simde__m512d);
}

INLINE simde__m512i q8_emulated_cvtepi8_epi32(simde__m128i x)
{
    return (simde__m512i) __builtin_convertvector((q8_int8x16)x, q8_int32x16);
}

INLINE simde__m512i q8_emulated_cvtepu8_epi32(simde__m128i x)
{
    return (simde__m512i) __builtin_convertvector((q8_uint8x16)x, q8_int32x16);
}

INLINE simde__m256 q8_emulated_cvtpd_ps(simde__m512d x)
{
    return __builtin_convertvector(x, simde__m256);
}

INLINE simde__m512d q8_emulated_cvtps_pd(simde__m256 x)
{
    return __builtin_convertvector(x, simde__m512d);
}

/** As on x86, NaN and all that is out of range give INT32_MIN. */
INLINE int32_t q8_emulated_round(double x)
{
    x = rint(x);
    return x >= INT32_MIN && x <= INT32_MAX ? (int32_t)x : INT32_MIN;
}

INLINE simde__m256i q8_emulated_cvtpd_epi32(simde__m512d x)
{
    q8_int32x8 rounded = {0};
    for (int lane = 0; lane < 8; lane++)
        rounded[lane] = q8_emulated_round(x[lane]);
    return (simde__m256i)rounded;
}

INLINE simde__m512i q8_emulated_cvtps_epi32(simde__m512 x)
{
    q8_int32x16 rounded = {0};
    for (int lane = 0; lane < 16; lane++)
        rounded[lane] = q8_emulated_round(x[lane]);
    return (simde__m512i)rounded;
}

INLINE simde__m512d q8_emulated_fmadd_pd(simde__m512d a, simde__m512d b, simde__m512d c)
{
    for (int lane = 0; lane < 8; lane++)
        c[lane] = fma(a[lane], b[lane], c[lane]);
    return c;
}

INLINE simde__m512 q8_emulated_fmadd_ps(simde__m512 a, simde__m512 b, simde__m512 c)
{
    for (int lane = 0; lane < 16; lane++)
        c[lane] = fmaf(a[lane], b[lane], c[lane]);
    return c;
}

/* Like the instructions, these two touch only the bytes in the mask. */

INLINE simde__m512i q8_emulated_mask_loadu_epi8(simde__m512i x, uint64_t mask, const void *in)
{
    for (int byte = 0; byte < 64; byte++)
        if (mask >> byte & 1)
            ((char *)&x)[byte] = ((const char *)in)[byte];
    return x;
}

INLINE void q8_emulated_mask_storeu_epi8(void *out, uint64_t mask, simde__m512i x)
{
    for (int byte = 0; byte < 64; byte++)
        if (mask >> byte & 1)
            ((char *)out)[byte] = ((const char *)&x)[byte];
}

#endif
