#include "kernels/op_support/choice.h"

#include <float.h>
#include <math.h>

#include "kernels/op_support/extremes.h"
#include "kernels/op_support/qparams.h"

typedef struct {
    float scale;
    int32_t zero_point;
} qparams_pair;

static qparams_pair choose_symmetric(float max_abs, q8_dtype dtype, int32_t qmax)
{
    const int32_t zero_point = dtype == Q8_UINT8 ? (qmax + 1) / 2 : 0;
    const float scale = fmaxf(max_abs / (float)(qmax - zero_point), FLT_MIN);
    return (qparams_pair){max_abs == 0 ? 1.0F : scale, zero_point};
}

static qparams_pair choose_affine(float lo, float hi, int32_t qmin, int32_t qmax)
{
    if (lo == hi)
        return (qparams_pair){1.0F, 0};
    const float steps = (float)(qmax - qmin);
    const float step = isinf(hi - lo) ? (float)(((double)hi - lo) / steps) : (hi - lo) / steps;
    const float scale = fmaxf(step, FLT_EPSILON);
    const float zero_point = (float)qmin - rintf(lo / scale);
    return (qparams_pair){scale, (int32_t)fminf(zero_point, (float)qmax)};
}

static qparams_pair choose(const q8_choice *choice, float lo, float hi)
{
    const int32_t divisor = choice->reduce_range ? 2 : 1;
    const int32_t qmax = q8_dtype_max(choice->dtype) / divisor;
    if (choice->symmetric || choice->dtype == Q8_INT32)
        return choose_symmetric(fmaxf(-lo, hi), choice->dtype, qmax);
    return choose_affine(lo, hi, q8_dtype_min(choice->dtype) / divisor, qmax);
}

typedef struct {
    q8_choice choice;
    const q8_tensor *ranges;
} choice_state;

static q8_status choose_channels(void *context, size_t begin, size_t end, void *scratch,
                                 q8_error *err)
{
    (void)scratch;
    const choice_state *self = context;
    float *scales = self->choice.scale->data;
    int32_t *zero_points = self->choice.zero_point->data;
    for (size_t channel = begin; channel < end; channel++) {
        const float *range = q8_address_at(self->ranges, 2 * channel);
        if (isnan(range[1]))
            return q8_fail(err, Q8_EINVAL,
                           "input: holds NaN or infinity; a scale is chosen from finite numbers");
        const qparams_pair pair = choose(&self->choice, -range[0], range[1]);
        scales[channel] = pair.scale;
        zero_points[channel] = pair.zero_point;
    }
    return Q8_OK;
}

q8_status q8_plan_choice(q8_node *node, const q8_tensor *input, const q8_choice *choice,
                         q8_error *err)
{
    choice_state self = {*choice, q8_plan_ranges(node, input, choice->axis, err)};
    Q8_TRY_ALLOC(self.ranges, err);
    const size_t channels = q8_tensor_count(choice->scale);
    const q8_pass pass = {.run = choose_channels,
                          Q8_COPY_OF(self),
                          .tiles = channels,
                          .cost_ns = q8_size_mul(channels, 20)};
    return q8_plan_pass(node, &pass, err);
}

q8_status q8_given_axis(const q8_arg *arg, const q8_shape *shape, int *axis, q8_error *err)
{
    *axis = arg->is_given ? q8_first_int(arg->tensor) : Q8_NO_AXIS;
    return arg->is_given ? q8_normalize_axis(axis, shape, err) : Q8_OK;
}
