/* Stands in for the compiler's header, so that the newer x86 kernels run on any CPU. */
#ifndef Q8_TESTS_SIMDE_IMMINTRIN_H
#define Q8_TESTS_SIMDE_IMMINTRIN_H

#define SIMDE_NO_NATIVE
#include <simde/x86/avx512/setzero.h> /* the others use it without including it */

#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/loadu.h>
#include <simde/x86/avx512/set1.h>
#include <simde/x86/avx512/storeu.h>

#include "amx.h"
#include "avx512_gemm.h"
#include "avx512_vector.h"

#define __m256i simde__m256i
#define _mm256_loadu_si256 simde_mm256_loadu_si256
#define _mm256_storeu_si256 simde_mm256_storeu_si256
#define _mm256_set1_epi32 simde_mm256_set1_epi32

#define __m512i simde__m512i
#define _mm512_loadu_si512 simde_mm512_loadu_si512
#define _mm512_storeu_si512 simde_mm512_storeu_si512
#define _mm512_set1_epi32 simde_mm512_set1_epi32

#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#define _mm512_dpbusd_epi32 simde_mm512_dpbusd_epi32

/* The real kernels are linked too, and AVX2's row loops need that set. */
#define q8_avx512_deep_encode q8_simde_deep_encode
#define q8_avx512_deep_multiply q8_simde_deep_multiply
#define q8_avx512_flip_encode q8_simde_flip_encode
#define q8_avx512_flip_multiply q8_simde_flip_multiply
#define q8_avx512_summary q8_simde_summary
#define q8_gemm_amx q8_gemm_simde_amx
#define q8_gemm_avx512 q8_gemm_simde_avx512
#define q8_gemm_avx512_vnni q8_gemm_simde_avx512_vnni
#define q8_gemm_avx_vnni q8_gemm_simde_avx_vnni
#define q8_row_ops_avx2 q8_row_ops_baseline
#define q8_row_ops_avx512 q8_row_ops_simde_avx512
#define q8_vector_avx512 q8_vector_simde_avx512

#endif
