/* linear and fully_connected as a float32 framework computes them. */
#include "kernels/op_support/convert.h"
#include "kernels/op_support/result.h"
#include "server/convert/converter.h"

enum { LANES = 16, MULTIPLY_ADDS_PER_NS = 4 };

typedef struct {
    const q8_isa *isa;
    const q8_tensor *input, *weight, *bias, *scale, *indices; /* `bias` and `indices` may be NULL */
    q8_activation activation;
    q8_tensor *output;
    size_t n, k;
} float_layer;

/* Several running sums, so that compilers can vectorize it. */
static float dot(const float *a, const float *b, size_t count)
{
    float sums[LANES] = {0};
    size_t at = 0;
    for (; at + LANES <= count; at += LANES) {
        for (size_t lane = 0; lane < LANES; lane++)
            sums[lane] += a[at + lane] * b[at + lane];
    }
    float total = 0;
    for (; at < count; at++)
        total += a[at] * b[at];
    for (size_t lane = 0; lane < LANES; lane++)
        total += sums[lane];
    return total;
}

static q8_status compute_rows(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch, (void)err;
    const float_layer *layer = context;
    const size_t k = layer->k;
    const float scale = q8_first_float(layer->scale);
    for (size_t column = 0; column < layer->n; column++) {
        const size_t unit = layer->indices ? (size_t)q8_number_at(layer->indices, column) : column;
        const float *weights = q8_address_at(layer->weight, unit * k);
        const float bias = layer->bias ? (float)q8_number_at(layer->bias, unit) : 0;
        for (size_t row = begin; row < end; row++) {
            float *out = q8_address_at(layer->output, row * layer->n + column);
            *out = dot(q8_address_at(layer->input, row * k), weights, k) * scale + bias;
        }
    }
    float *results = q8_address_at(layer->output, begin * layer->n);
    layer->isa->vector->activate(layer->activation, results, (end - begin) * layer->n, results);
    return Q8_OK;
}

static q8_status plan_real_operands(q8_node *node, float_layer *layer, q8_error *err)
{
    if (layer->bias && q8_tensor_is_plain_integer(layer->bias) &&
        layer->weight->dtype != Q8_FLOAT32)
        return q8_fail(err, Q8_ETYPE, "bias: is in accumulator units, which float32 does not have");
    Q8_TRY(q8_plan_floats(node, "input", &layer->input, Q8_NO_AXIS, err));
    Q8_TRY(q8_plan_floats(node, "weight", &layer->weight, 0, err));
    return layer->bias ? q8_plan_floats(node, "bias", &layer->bias, Q8_NO_AXIS, err) : Q8_OK;
}

/* Whatever its out_type, the result stays float32. */
static q8_status plan_float_layer(q8_node *node, q8_error *err)
{
    float_layer layer = {
        .isa = node->isa,
        .input = q8_op_arg(node, "input")->tensor,
        .weight = q8_op_arg(node, "weight")->tensor,
        .bias = q8_op_arg(node, "bias")->tensor,
        .scale = q8_op_arg(node, "scale")->tensor,
        .indices = q8_op_arg(node, "indices")->tensor,
        .activation = q8_result_from(q8_op_arg(node, "out_type")).activation,
    };
    Q8_TRY(plan_real_operands(node, &layer, err));
    const q8_shape *weight = &layer.weight->shape;
    layer.k = weight->dims[weight->rank - 1];
    layer.n = layer.indices ? q8_tensor_count(layer.indices)
                            : q8_shape_product(weight, 0, weight->rank - 1);

    q8_shape shape = layer.input->shape;
    if (q8_op_arg(node, "flatten")->word && shape.rank > 1)
        shape.rank = 2;
    shape.dims[shape.rank - 1] = layer.n;
    Q8_TRY(q8_plan_output(node, 0, Q8_FLOAT32, &shape, err));
    layer.output = node->outputs[0];
    const q8_pass pass = {
        .run = compute_rows,
        Q8_COPY_OF(layer),
        .tiles = q8_shape_product(&shape, 0, shape.rank - 1),
        .cost_ns = q8_size_mul(q8_shape_count(&shape), layer.k) / MULTIPLY_ADDS_PER_NS,
    };
    return q8_plan_pass(node, &pass, err);
}

/* An operator with the same arguments and defaults, whose weight is left as it is. */
static const q8_op_def *float_twin(q8_arena *arena, const q8_op_def *op, q8_error *err)
{
    q8_op_def *twin = q8_copy(arena, op, sizeof *op, err);
    q8_arg_def *args = q8_alloc_zeroed(arena, Q8_MAX_ARGS + 1, sizeof *args, err);
    if (!twin || !args)
        return NULL;
    for (size_t i = 0; op->args[i].name; i++)
        args[i] = op->args[i];
    args[q8_op_arg_index(op, "weight")].kind = Q8_ARG_TENSOR;
    twin->args = args;
    twin->with_ranking = NULL;
    twin->plan = plan_float_layer;
    return twin;
}

q8_status q8_graph_use_floats(q8_graph *graph, q8_error *err)
{
    for (size_t i = 0; i < graph->step_count; i++) {
        q8_step *step = &graph->steps[i];
        if (q8_step_has_kind(step, Q8_ARG_FILTER) ||
            (q8_step_is(step, Q8_ROLE_LAYER) && q8_step_word(step, "out_type") == Q8_INT32))
            return q8_fail(err, Q8_EINVAL,
                           "%s: there is no float32 counterpart of conv, or of int32 sums",
                           step->error_prefix);
        if (q8_step_is(step, Q8_ROLE_LAYER))
            step->op = float_twin(graph->arena, step->op, err);
        Q8_TRY_ALLOC(step->op, err);
    }
    return Q8_OK;
}
