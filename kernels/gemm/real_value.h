/* The one definition of a product's float32 result. */
#pragma once

#include <math.h>

/** `row_scale` is scale * input_scale. Every NaN comes out as 0x7FC00000. */
static inline float q8_real_value(float sum, float row_scale, float weight_scale, float bias)
{
    const float value = sum * (row_scale * weight_scale) + bias;
    return isnan(value) ? NAN : value;
}
