/* The elementwise kernels for AArch64. */
#include <arm_neon.h>

#define LANES 4
#include "kernels/vector/simd.h"

static inline float64x2_t low_doubles(floats x)
{
    return vcvt_f64_f32(vget_low_f32(x));
}

INLINE floats at_least(floats x, floats limit)
{
    return vmaxq_f32(x, limit);
}

INLINE floats at_most(floats x, floats limit)
{
    return vminq_f32(x, limit);
}

INLINE void add_to_doubles(double sums[LANES], floats x)
{
    vst1q_f64(sums, vld1q_f64(sums) + low_doubles(x));
    vst1q_f64(sums + 2, vld1q_f64(sums + 2) + vcvt_high_f64_f32(x));
}

INLINE ints larger_ints(ints a, ints b)
{
    return vmaxq_s32(a, b);
}

INLINE floats fused(floats a, floats b, floats c)
{
    return vfmaq_f32(c, a, b);
}

INLINE ints round_to_ints(floats x)
{
    return vcvtnq_s32_f32(x);
}

INLINE bool any(ints mask)
{
    return vmaxvq_u32((words)mask) != 0;
}

INLINE ints load_bytes(const void *in, q8_dtype dtype)
{
    uint32_t four;
    memcpy(&four, in, sizeof four);
    if (dtype == Q8_INT8)
        return vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(four))));
    return (ints)vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(four))));
}

INLINE void store_bytes(void *out, const ints codes[VECTORS], q8_dtype dtype)
{
    const int16x8_t low = vqmovn_high_s32(vqmovn_s32(codes[0]), codes[1]);
    const int16x8_t high = vqmovn_high_s32(vqmovn_s32(codes[2]), codes[3]);
    if (dtype == Q8_INT8)
        vst1q_s8(out, vqmovn_high_s16(vqmovn_s16(low), high));
    else
        vst1q_u8(out, vqmovun_high_s16(vqmovun_s16(low), high));
}

/** The conversion, the addition and the narrowing all saturate. */
static inline int32x2_t round_and_saturate(float64x2_t quotient, int32x2_t zero_point)
{
    return vqmovn_s64(vqaddq_s64(vcvtnq_s64_f64(quotient), vmovl_s32(zero_point)));
}

INLINE ints quantize_to_int32(floats x, floats scale, ints zero_point)
{
    const float64x2_t low = low_doubles(x) / low_doubles(scale);
    const float64x2_t high = vcvt_high_f64_f32(x) / vcvt_high_f64_f32(scale);
    return vcombine_s32(round_and_saturate(low, vget_low_s32(zero_point)),
                        round_and_saturate(high, vget_high_s32(zero_point)));
}

INLINE floats exact_difference(ints a, ints b)
{
    /* The distance between two int32 values always fits in 32 unsigned bits. */
    const floats distance = vcvtq_f32_u32((words)vabdq_s32(a, b));
    return choose(a < b, -distance, distance);
}

const q8_vector_kernels q8_vector_neon = SIMD_KERNELS;
