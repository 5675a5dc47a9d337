#include "kernels/op_support/result.h"

#include "kernels/op_support/qparams.h"

enum { OUT_TYPE, OUT_SCALE, OUT_ZERO_POINT, ACTIVATION };

q8_result q8_result_from(const q8_arg *args)
{
    return (q8_result){
        .dtype = (q8_dtype)args[OUT_TYPE].word,
        .scale = args[OUT_SCALE].tensor,
        .zero_point = args[OUT_ZERO_POINT].tensor,
        .has_zero_point = args[OUT_ZERO_POINT].is_given,
        .activation = (q8_activation)args[ACTIVATION].word,
    };
}

q8_status q8_plan_result(q8_node *node, const q8_result *result, q8_scale_use use,
                         const q8_shape *shape, q8_error *err)
{
    const bool has_qparams = result->scale || result->has_zero_point;
    if (use == Q8_SCALE_UNUSED && has_qparams)
        return q8_fail(err, Q8_EINVAL, "%s: has no effect with out_type %s; use int8 or uint8",
                       result->scale ? "out_scale" : "out_zero_point",
                       q8_dtype_name(result->dtype));
    if (use == Q8_SCALE_REQUIRED && !result->scale)
        return q8_fail(err, Q8_EMISSING, "out_scale: is required with out_type %s",
                       q8_dtype_name(result->dtype));
    Q8_TRY(q8_plan_output(node, 0, result->dtype, shape, err));
    if (!has_qparams)
        return Q8_OK;
    const q8_tensor *view =
        q8_plan_view(node, node->outputs[0], result->scale, result->zero_point, err);
    return view ? q8_plan_qparams(node, &view->qparams, NULL, &node->outputs[0]->qparams, 0, err)
                : q8_failure(err);
}
