/* Plain loops for a q8_row_ops, which the flags of the including file vectorize. */
#pragma once

#include "kernels/gemm/kernel.h"
#include "kernels/gemm/real_value.h"
#include "kernels/gemm/unroll.h"

#if defined(__AVX512F__)
#define Q8_ROW_OPS_BYTES 64
#elif defined(__AVX2__)
#define Q8_ROW_OPS_BYTES 32
#else
#define Q8_ROW_OPS_BYTES 16
#endif

static void offset_sums(int32_t *restrict sums, size_t n, int32_t input_zero, int32_t input_sum,
                        const q8_column_offsets *columns)
{
    const int32_t *restrict weight_sums = columns->weight_sums;
    const int32_t *restrict weight_zeros = columns->weight_zeros;
    const int32_t *restrict bias = columns->bias;
    for (size_t i = 0; i < n; i++)
        sums[i] = (int32_t)((uint32_t)sums[i] - (uint32_t)(input_zero * weight_sums[i]) -
                            (uint32_t)(input_sum * weight_zeros[i]) + (uint32_t)bias[i]);
}

static void rescale_sums(const int32_t *restrict sums, size_t n, float row_scale,
                         const float *restrict weight_scales, const float *restrict bias,
                         float *restrict out)
{
    for (size_t i = 0; i < n; i++)
        out[i] = q8_real_value((float)sums[i], row_scale, weight_scales[i], bias[i]);
}

static void rectify_strip(float *values)
{
    for (size_t i = 0; i < Q8_STRIP; i++)
        values[i] = values[i] <= 0 ? 0 : values[i];
}

/* GCC would turn a plain loop into memcpy(), and copy 16 bytes at a time. */
static void copy_strip(const int32_t *sums, int32_t *out)
{
    typedef int32_t lanes __attribute__((vector_size(Q8_ROW_OPS_BYTES), aligned(4), may_alias));
    Q8_UNROLLED (i, sizeof(q8_strip_sums) / Q8_ROW_OPS_BYTES)
        ((lanes *)out)[i] = ((const lanes *)sums)[i];
}

static void store_tile(const q8_tile *tile, const q8_tile_output *output)
{
    char *out = output->out;
    for (size_t r = 0; r < tile->rows.count; r++, out += output->pitch) {
        if (!output->weight_scales) {
            copy_strip(tile->sums[r], (int32_t *)out);
            continue;
        }
        rescale_sums(tile->sums[r], Q8_STRIP, output->row_scales[r], output->weight_scales,
                     output->bias, (float *)out);
        if (output->rectifies)
            rectify_strip((float *)out);
    }
}
