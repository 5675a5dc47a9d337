/* AVX-512 VNNI: tiles of 6 rows by 64 columns. */
#include <immintrin.h>

#include "kernels/gemm/kernel.h"
#include "kernels/gemm/unroll.h"

typedef __m512i vec;

#define ROW_OPS q8_row_ops_avx512

enum { SUM_REGISTERS = 24 };

Q8_TEMPLATE vec load(const void *from)
{
    return _mm512_loadu_si512(from);
}

Q8_TEMPLATE void store(void *to, vec value)
{
    _mm512_storeu_si512(to, value);
}

Q8_TEMPLATE vec broadcast(int32_t value)
{
    return _mm512_set1_epi32(value);
}

Q8_TEMPLATE vec add_products(vec sums, vec weights, vec codes)
{
    return _mm512_dpbusd_epi32(sums, weights, codes);
}

#include "kernels/gemm/vnni.h"

const q8_gemm_kernel q8_gemm_avx512_vnni = {
    .tile_rows = TILE_ROWS,
    .least_tile_rows = LEAST_TILE_ROWS,
    .weight_flip = 0x80,
    .multiply = multiply,
    .multiply_and_store = multiply_and_store,
    .row_ops = &ROW_OPS,
    .tuning = {.block_codes = 256 << 10,
               .fewest_rows = 24,
               .multiply_adds_per_ns = 250,
               .weights_per_ns = 22},
};
