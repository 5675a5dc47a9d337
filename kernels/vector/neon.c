/* The elementwise kernels for AArch64. */
#include <arm_neon.h>

#define LANES 4
#include "kernels/vector/simd.h"

INLINE doubles low_doubles(floats x)
{
    return vcvt_f64_f32(vget_low_f32(x));
}

INLINE doubles high_doubles(floats x)
{
    return vcvt_high_f64_f32(x);
}

INLINE floats at_least(floats x, floats limit)
{
    return vmaxq_f32(x, limit);
}

INLINE floats at_most(floats x, floats limit)
{
    return vminq_f32(x, limit);
}

INLINE doubles load_doubles(const float *in)
{
    return vcvt_f64_f32(vld1_f32(in));
}

INLINE void store_doubles(float *out, doubles x)
{
    vst1_f32(out, vcvt_f32_f64(x));
}

INLINE doubles fused_doubles(doubles a, doubles b, doubles c)
{
    return vfmaq_f64(c, a, b);
}

INLINE floats narrow(doubles low, doubles high)
{
    return vcvt_high_f32_f64(vcvt_f32_f64(low), high);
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

INLINE bool any(ints x)
{
    return vmaxvq_u32((words)x) != 0;
}

INLINE ints load_bytes(const void *in, q8_dtype dtype)
{
    uint32_t four;
    memcpy(&four, in, sizeof four);
    if (dtype == Q8_INT8)
        return vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(four))));
    return (ints)vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(four))));
}

INLINE void spread_bytes(words bytes, uint16_t high, ints lanes[VECTORS])
{
    const uint16x8_t top = vdupq_n_u16(high);
    const uint16x8_t first = vmovl_u8(vget_low_u8((uint8x16_t)bytes));
    const uint16x8_t second = vmovl_high_u8((uint8x16_t)bytes);
    lanes[0] = (ints)vzip1q_u16(first, top);
    lanes[1] = (ints)vzip2q_u16(first, top);
    lanes[2] = (ints)vzip1q_u16(second, top);
    lanes[3] = (ints)vzip2q_u16(second, top);
}

static inline int16x8_t narrow_to_shorts(const ints two[2])
{
    return vqmovn_high_s32(vqmovn_s32(two[0]), two[1]);
}

static inline words narrow_to_bytes(int16x8_t first, int16x8_t second, q8_dtype dtype)
{
    if (dtype == Q8_INT8)
        return (words)vqmovn_high_s16(vqmovn_s16(first), second);
    return (words)vqmovun_high_s16(vqmovun_s16(first), second);
}

INLINE words gather_bytes(const ints lanes[VECTORS], int16_t zero_point, q8_dtype dtype)
{
    const int16x8_t offset = vdupq_n_s16(zero_point);
    return narrow_to_bytes(vqaddq_s16(narrow_to_shorts(lanes), offset),
                           vqaddq_s16(narrow_to_shorts(lanes + 2), offset), dtype);
}

INLINE void store_bytes(void *out, const ints codes[VECTORS], q8_dtype dtype)
{
    vst1q_u8(out, (uint8x16_t)narrow_to_bytes(narrow_to_shorts(codes), narrow_to_shorts(codes + 2),
                                              dtype));
}

/** The conversion, the addition and the narrowing all saturate. */
static inline int32x2_t round_and_saturate(float64x2_t quotient, int32x2_t zero_point)
{
    return vqmovn_s64(vqaddq_s64(vcvtnq_s64_f64(quotient), vmovl_s32(zero_point)));
}

INLINE ints quantize_to_int32(floats x, floats scale, ints zero_point)
{
    const float64x2_t low = low_doubles(x) / low_doubles(scale);
    const float64x2_t high = high_doubles(x) / high_doubles(scale);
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
