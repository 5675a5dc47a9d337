#include "kernels/gemm/epilogue.h"

#include <string.h>

#include "kernels/base/memory.h"
#include "kernels/gemm/real_value.h"

/* The largest |input - zero point| * |weight - zero point|. */
enum { MAX_PRODUCT = 255 * 255 };

const int32_t q8_strip_of_zeros[Q8_STRIP] = {0};

void q8_epilogue_start(q8_strip_epilogue *epilogue, const q8_packed *weight,
                       const q8_gemm_epilogue *spec, size_t most_columns)
{
    const q8_qparams *qparams = &spec->weight_qparams;
    const int32_t zero = q8_zero_point_at(qparams, 0) - q8_signed_shift(weight->dtype);
    const float scale = q8_scale_at(qparams, 0);
    for (size_t i = 0; i < most_columns; i++) {
        epilogue->own_zeros[i] = zero;
        epilogue->own_scales[i] = scale;
        epilogue->own_bias[i] = -0.0F; /* the one addend that changes nothing, not even a -0 */
    }
    epilogue->isa = weight->isa;
    epilogue->spec = spec;
    epilogue->has_offsets = zero || qparams->zero_point_count > 1 || spec->accumulator_bias;
    epilogue->weight_zeros = epilogue->own_zeros;
}

static bool sums_fit_int32(size_t k, const int32_t *bias, size_t count)
{
    if (k > Q8_PART)
        return false;
    const int32_t room = INT32_MAX - (int32_t)k * MAX_PRODUCT;
    int outside = 0;
    for (size_t i = 0; i < count; i++)
        outside |= (bias[i] > room) | (bias[i] < -room);
    return !outside;
}

void q8_epilogue_select(q8_strip_epilogue *epilogue, const q8_packed *weight, size_t first,
                        size_t count)
{
    const q8_gemm_epilogue *spec = epilogue->spec;
    const q8_qparams *qparams = &spec->weight_qparams;
    const int32_t *bias = spec->accumulator_bias;
    epilogue->count = count;
    epilogue->accumulator_bias = bias ? bias + first : q8_strip_of_zeros;
    epilogue->fits_int32 = sums_fit_int32(weight->k, epilogue->accumulator_bias, bias ? count : 0);
    epilogue->weight_scales =
        qparams->scale_count > 1 ? qparams->scale + first : epilogue->own_scales;
    epilogue->bias = spec->bias ? spec->bias + first : epilogue->own_bias;
    /* A large weight pushes these out of the caches; they arrive while the sums are computed. */
    for (size_t i = 0; i < count; i += Q8_ALIGNMENT / sizeof(float)) {
        __builtin_prefetch(epilogue->weight_scales + i);
        __builtin_prefetch(epilogue->bias + i);
    }
    if (qparams->zero_point_count > 1)
        for (size_t i = 0; i < count; i++)
            epilogue->own_zeros[i] =
                qparams->zero_point[first + i] - q8_signed_shift(weight->dtype);
}

/** Applies the activation to `values`, which are `out` itself for float32, and converts them. */
static void finish_values(const q8_strip_epilogue *epilogue, float *values, void *out)
{
    const q8_gemm_epilogue *spec = epilogue->spec;
    const q8_vector_kernels *vector = epilogue->isa->vector;
    if (spec->activation != Q8_NO_ACTIVATION)
        vector->activate(spec->activation, values, epilogue->count, values);
    if (spec->dtype != Q8_FLOAT32)
        vector->quantize(values, epilogue->count, spec->out_scale, spec->out_zero_point,
                         spec->dtype, out);
}

void q8_epilogue_store(const q8_strip_epilogue *epilogue, const int32_t *sums, float input_scale,
                       void *out)
{
    const q8_gemm_epilogue *spec = epilogue->spec;
    if (spec->dtype == Q8_INT32) {
        memcpy(out, sums, epilogue->count * sizeof *sums);
        return;
    }
    float buffer[Q8_STRIP];
    float *values = spec->dtype == Q8_FLOAT32 ? out : buffer;
    epilogue->isa->gemm->row_ops->rescale(sums, epilogue->count, spec->scale * input_scale,
                                          epilogue->weight_scales, epilogue->bias, values);
    finish_values(epilogue, values, out);
}

static bool narrow_sums(const int64_t *sums, size_t count, int32_t *out)
{
    bool fits = true;
    for (size_t i = 0; i < count; i++) {
        out[i] = (int32_t)sums[i];
        fits &= out[i] == sums[i];
    }
    return fits;
}

bool q8_epilogue_store_wide(const q8_strip_epilogue *epilogue, const int64_t *sums,
                            float input_scale, void *out)
{
    const q8_gemm_epilogue *spec = epilogue->spec;
    if (spec->dtype == Q8_INT32)
        return narrow_sums(sums, epilogue->count, out);
    float buffer[Q8_STRIP];
    float *values = spec->dtype == Q8_FLOAT32 ? out : buffer;
    for (size_t i = 0; i < epilogue->count; i++)
        values[i] = q8_real_value((float)sums[i], spec->scale * input_scale,
                                  epilogue->weight_scales[i], epilogue->bias[i]);
    finish_values(epilogue, values, out);
    return true;
}
