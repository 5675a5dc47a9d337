/* The part of immintrin.h for the avx512 set's GEMM. */
#ifndef Q8_TESTS_SIMDE_AVX512_GEMM_H
#define Q8_TESTS_SIMDE_AVX512_GEMM_H

#include <simde/x86/avx512/abs.h>
#include <simde/x86/avx512/add.h>
#include <simde/x86/avx512/blend.h>
#include <simde/x86/avx512/broadcast.h>
#include <simde/x86/avx512/cmpge.h>
#include <simde/x86/avx512/madd.h>
#include <simde/x86/avx512/maddubs.h>
#include <simde/x86/avx512/max.h>
#include <simde/x86/avx512/mov.h>
#include <simde/x86/avx512/mov_mask.h>
#include <simde/x86/avx512/permutex2var.h>
#include <simde/x86/avx512/permutexvar.h>
#include <simde/x86/avx512/sad.h>
#include <simde/x86/avx512/setr.h>
#include <simde/x86/avx512/slli.h>
#include <simde/x86/avx512/srai.h>
#include <simde/x86/avx512/sub.h>
#include <simde/x86/avx512/test.h>

#define __mmask32 simde__mmask32
#define __mmask64 simde__mmask64
#define _mm_loadu_si32 simde_mm_loadu_si32
#define _mm_pause simde_mm_pause
#define _mm_storeu_si32 simde_mm_storeu_si32
#define _mm_sub_epi16 simde_mm_sub_epi16
#define _mm512_abs_epi16 simde_mm512_abs_epi16
#define _mm512_abs_epi8 simde_mm512_abs_epi8
#define _mm512_add_epi16 simde_mm512_add_epi16
#define _mm512_add_epi32 simde_mm512_add_epi32
#define _mm512_broadcastd_epi32 simde_mm512_broadcastd_epi32
#define _mm512_cmpge_epu16_mask simde_mm512_cmpge_epu16_mask
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#define _mm512_maddubs_epi16 simde_mm512_maddubs_epi16
#define _mm512_mask_blend_epi16 simde_mm512_mask_blend_epi16
#define _mm512_mask_blend_epi8 simde_mm512_mask_blend_epi8
#define _mm512_maskz_mov_epi16 simde_mm512_maskz_mov_epi16
#define _mm512_maskz_mov_epi8 simde_mm512_maskz_mov_epi8
#define _mm512_maskz_permutexvar_epi32 simde_mm512_maskz_permutexvar_epi32
#define _mm512_max_epu16 simde_mm512_max_epu16
#define _mm512_movepi8_mask simde_mm512_movepi8_mask
#define _mm512_permutex2var_epi32 simde_mm512_permutex2var_epi32
#define _mm512_permutexvar_epi32 simde_mm512_permutexvar_epi32
#define _mm512_sad_epu8 simde_mm512_sad_epu8
#define _mm512_set1_epi16 simde_mm512_set1_epi16
#define _mm512_set1_epi8 simde_mm512_set1_epi8
#define _mm512_setr_epi32 simde_mm512_setr_epi32
#define _mm512_setzero_si512 simde_mm512_setzero_si512
#define _mm512_slli_epi16 simde_mm512_slli_epi16
#define _mm512_slli_epi64 simde_mm512_slli_epi64
#define _mm512_srai_epi16 simde_mm512_srai_epi16
#define _mm512_sub_epi16 simde_mm512_sub_epi16
#define _mm512_sub_epi8 simde_mm512_sub_epi8
#define _mm512_test_epi32_mask simde_mm512_test_epi32_mask

/* What SIMDe 0.7 lacks. */

#define _MM_PERM_BBBB 0x55
#define _mm512_cmpgt_epu16_mask(a, b) (simde__mmask32) ~simde_mm512_cmpge_epu16_mask(b, a)
#define _mm512_maskz_shuffle_epi32 q8_emulated_maskz_shuffle_epi32
#define _mm512_reduce_add_epi64 q8_emulated_reduce_add_epi64

static inline simde__m512i q8_emulated_maskz_shuffle_epi32(unsigned mask, simde__m512i x, int order)
{
    typedef int32_t lanes __attribute__((vector_size(64)));
    lanes shuffled = {0};
    for (int lane = 0; lane < 16; lane++)
        if (mask >> lane & 1)
            shuffled[lane] = ((lanes)x)[lane / 4 * 4 + (order >> lane % 4 * 2 & 3)];
    return (simde__m512i)shuffled;
}

static inline int64_t q8_emulated_reduce_add_epi64(simde__m512i x)
{
    return x[0] + x[1] + x[2] + x[3] + x[4] + x[5] + x[6] + x[7];
}

#endif
