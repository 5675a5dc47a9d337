/* Stands in for the compiler's header, so that the VNNI kernels run on any CPU. */
#ifndef Q8_TESTS_SIMDE_IMMINTRIN_H
#define Q8_TESTS_SIMDE_IMMINTRIN_H

#define SIMDE_NO_NATIVE
#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/loadu.h>
#include <simde/x86/avx512/set1.h>
#include <simde/x86/avx512/storeu.h>

#define __m256i simde__m256i
#define _mm256_loadu_si256 simde_mm256_loadu_si256
#define _mm256_storeu_si256 simde_mm256_storeu_si256
#define _mm256_set1_epi32 simde_mm256_set1_epi32

#define __m512i simde__m512i
#define _mm512_loadu_si512 simde_mm512_loadu_si512
#define _mm512_storeu_si512 simde_mm512_storeu_si512
#define _mm512_set1_epi32 simde_mm512_set1_epi32

/* Called, not inlined: a hundred unrolled copies would take minutes to compile. */
__attribute__((noinline, unused)) static __m256i _mm256_dpbusd_avx_epi32(__m256i sums, __m256i a,
                                                                         __m256i b)
{
    return simde_mm256_dpbusd_epi32(sums, a, b);
}

__attribute__((noinline, unused)) static __m512i _mm512_dpbusd_epi32(__m512i sums, __m512i a,
                                                                     __m512i b)
{
    return simde_mm512_dpbusd_epi32(sums, a, b);
}

/* The real kernels are linked too, and the row loops that they use need AVX2. */
#define q8_gemm_avx_vnni q8_gemm_simde_avx_vnni
#define q8_gemm_avx512_vnni q8_gemm_simde_avx512_vnni
#define q8_row_ops_avx2 q8_row_ops_baseline

#endif
