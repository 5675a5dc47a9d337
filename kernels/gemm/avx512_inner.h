/*
 * The instructions of the AVX-512BW inner loops. They are assembly, or GCC would regroup and copy
 * the sums, and run out of registers. Each has a twin in intrinsics, for SIMDe and the sanitizers.
 */
#pragma once

#include "kernels/gemm/avx512.h"

enum { SUM_REGISTERS = Q8_AVX512_TILE_ROWS * Q8_STRIP_PANELS };

/** Adds neighbouring 16-bit lanes into 32 bits. */
Q8_TEMPLATE __m512i widen(__m512i halves)
{
    return _mm512_madd_epi16(halves, _mm512_set1_epi16(1));
}

Q8_TEMPLATE void start_products(__m512i *halves, __m512i weights, __m512i codes, __m512i start)
{
#ifdef Q8_PORTABLE_KERNELS
    *halves = _mm512_add_epi16(start, _mm512_maddubs_epi16(weights, codes));
#else
    __asm__ volatile("vpmaddubsw %2, %1, %0; vpaddw %3, %0, %0"
                     : "=&v"(*halves)
                     : "v"(weights), "v"(codes), "v"(start));
#endif
}

Q8_TEMPLATE void add_products(__m512i *halves, __m512i weights, __m512i codes)
{
#ifdef Q8_PORTABLE_KERNELS
    *halves = _mm512_add_epi16(*halves, _mm512_maddubs_epi16(weights, codes));
#else
    __m512i products;
    __asm__ volatile("vpmaddubsw %3, %2, %1; vpaddw %1, %0, %0"
                     : "+v"(*halves), "=&v"(products)
                     : "v"(weights), "v"(codes));
#endif
}

Q8_TEMPLATE void add_to_32(__m512i *sums, __m512i more)
{
#ifdef Q8_PORTABLE_KERNELS
    *sums = _mm512_add_epi32(*sums, more);
#else
    __asm__ volatile("vpaddd %1, %0, %0" : "+v"(*sums) : "v"(more));
#endif
}

/** `sums` is aligned. */
Q8_TEMPLATE void add_to_32_in_memory(__m512i *sums, __m512i more)
{
#ifdef Q8_PORTABLE_KERNELS
    *sums = _mm512_add_epi32(*sums, more);
#else
    __asm__ volatile("vpaddd %0, %1, %1; vmovdqa32 %1, %0" : "+m"(*sums), "+v"(more));
#endif
}

/*
 * `text(address)` as assembly, for the address base + index * stride. Left to itself, GCC spends a
 * register on each multiple of the stride, and runs out.
 */
#define AT_MULTIPLE(text, result, base, index, stride)                               \
    if ((index) == 0)                                                                \
        __asm__ volatile(text("(%1)") : "=v"(result) : "r"(base));                   \
    else if ((index) == 2)                                                           \
        __asm__ volatile(text("(%1,%2,2)") : "=v"(result) : "r"(base), "r"(stride)); \
    else if ((index) == 4)                                                           \
        __asm__ volatile(text("(%1,%2,4)") : "=v"(result) : "r"(base), "r"(stride)); \
    else                                                                             \
        __asm__ volatile(text("(%1,%2)") : "=v"(result) : "r"(base), "r"((index) * (stride)))

/* The CPU does not bring four streams from its second cache into its first in time. */
#define LOAD_AND_PREFETCH(address) "vmovdqu64 " address ", %0; prefetcht0 512" address
#define BROADCAST(address) "vpbroadcastd " address ", %0"

Q8_TEMPLATE void load_quad(__m512i weights[Q8_STRIP_PANELS], const uint8_t *quad,
                           size_t panel_bytes, size_t panels)
{
    Q8_UNROLLED (p, panels) {
#ifdef Q8_PORTABLE_KERNELS
        weights[p] = load(quad + p * panel_bytes);
#else
        AT_MULTIPLE(LOAD_AND_PREFETCH, weights[p], quad, p, panel_bytes);
#endif
    }
}

Q8_TEMPLATE __m512i broadcast_from_row(const void *first_row, size_t row, size_t pitch)
{
#ifdef Q8_PORTABLE_KERNELS
    return broadcast_quad((const char *)first_row + row * pitch);
#else
    __m512i result;
    AT_MULTIPLE(BROADCAST, result, first_row, row, pitch);
    return result;
#endif
}
