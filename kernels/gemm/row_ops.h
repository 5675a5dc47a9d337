/* Plain loops for a q8_row_ops, which the flags of the including file vectorize. */
#ifndef Q8_GEMM_ROW_OPS_H
#define Q8_GEMM_ROW_OPS_H

#include "kernels/gemm/kernel.h"
#include "kernels/gemm/real_value.h"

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

#endif
