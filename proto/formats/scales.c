#include "proto/formats/scales.h"

#include <float.h>
#include <math.h>

#include "proto/base/slicing.h"
#include "proto/formats/values.h"

enum { PER_TILE = 64 << 10 };

typedef struct {
    const float *given;
    q8_tensor tensor;
    bool has_positive;
} settling;

static q8_status settle_tiles(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch;
    settling *self = context;
    const q8_qparams *params = &self->tensor.qparams;
    for (size_t i = begin * PER_TILE; i < q8_min(end * PER_TILE, params->scale_count); i++) {
        const float scale = self->given[i];
        if (!isfinite(scale) || scale < 0)
            return q8_fail(err, Q8_EINVAL,
                           "scale: value %zu is %g; a scale must be finite and positive", i,
                           (double)scale);
        self->has_positive |= scale > 0;
        params->scale[i] = scale > 0 ? scale : FLT_MIN;
    }
    return Q8_OK;
}

static int32_t code_at(const q8_tensor *tensor, size_t index)
{
    if (tensor->dtype == Q8_INT32)
        return ((const int32_t *)tensor->data)[index];
    return tensor->dtype == Q8_INT8 ? ((const int8_t *)tensor->data)[index]
                                    : ((const uint8_t *)tensor->data)[index];
}

static q8_status check_code_tiles(void *context, size_t begin, size_t end, void *scratch,
                                  q8_error *err)
{
    (void)scratch;
    const settling *self = context;
    const size_t stop = q8_min(end * PER_TILE, q8_tensor_count(&self->tensor));
    for (size_t i = begin * PER_TILE; !self->has_positive && i < stop; i++)
        if (code_at(&self->tensor, i) != q8_zero_point_at(&self->tensor.qparams, 0))
            return q8_fail(err, Q8_EINVAL,
                           "scale: is 0 throughout, but the tensor is not; a scale must be finite "
                           "and positive");
    return Q8_OK;
}

static bool are_all_positive(const q8_qparams *params)
{
    for (size_t i = 0; i < params->scale_count; i++)
        if (!isfinite(params->scale[i]) || params->scale[i] <= 0)
            return false;
    return true;
}

q8_status q8_settle_scales(q8_passes *passes, q8_tensor *tensor, const char *error_prefix,
                           q8_error *err)
{
    q8_qparams *params = &tensor->qparams;
    const bool has_few_scales = params->scale_count <= Q8_SMALL_TENSOR;
    if (has_few_scales && are_all_positive(params))
        return Q8_OK;
    const float *given = params->scale; /* it may lie in the body, which is never changed */
    params->scale = q8_alloc(passes->arena, params->scale_count * sizeof *given, err);
    settling *self = params->scale ? q8_alloc(passes->arena, sizeof *self, err) : NULL;
    Q8_TRY_ALLOC(self, err);
    *self = (settling){.given = given, .tensor = *tensor};
    const q8_pass settle = {.run = settle_tiles,
                            .context = self,
                            .tiles = q8_ceil_div(params->scale_count, PER_TILE),
                            .cost_ns = params->scale_count,
                            .is_serial = true,
                            .error_prefix = error_prefix};
    Q8_TRY(q8_passes_run_or_add(passes, &settle, has_few_scales, err));
    const size_t count = q8_tensor_count(tensor);
    const q8_pass check = {.run = check_code_tiles,
                           .context = self,
                           .tiles = q8_ceil_div(count, PER_TILE),
                           .cost_ns = count,
                           .error_prefix = error_prefix};
    const bool is_small = q8_max(count, params->zero_point_count) <= Q8_SMALL_TENSOR;
    return q8_passes_run_or_add(passes, &check, has_few_scales && is_small, err);
}
