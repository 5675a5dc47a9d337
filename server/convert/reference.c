/* The reference of --check: a graph's layers in the precision float32, and what each one loses. */
#include "kernels/graph/compile.h"
#include "kernels/op_support/convert.h"
#include "kernels/op_support/rotation.h"
#include "server/convert/check.h"

/* ---- Operators that only the reference has ---- */

/* The bias is there to be checked, since the type of a computed weight shows only now. */
static q8_status plan_real_weight(q8_node *node, q8_error *err)
{
    const q8_tensor *weight = node->args[0].tensor;
    const q8_tensor *bias = node->args[1].tensor;
    if (bias && q8_tensor_is_plain_integer(bias) && weight->dtype != Q8_FLOAT32)
        return q8_fail(err, Q8_ETYPE, "bias: is in accumulator units, which float32 does not have");
    Q8_TRY(q8_plan_floats(node, "weight", &weight, 0, err));
    Q8_TRY(q8_plan_output(node, 0, Q8_FLOAT32, &weight->shape, err));
    return q8_plan_copy(node, weight, node->outputs[0], err);
}

static const q8_op_def real_weight = {
    .name = "real_weight",
    .args = (const q8_arg_def[]){{.name = "weight", .kind = Q8_ARG_TENSOR},
                                 {.name = "bias", .kind = Q8_ARG_TENSOR},
                                 {0}},
    .outputs = {"output"},
    .plan = plan_real_weight,
};

static q8_status plan_rotate(q8_node *node, q8_error *err)
{
    const q8_tensor *in = node->args[0].tensor;
    Q8_TRY(q8_plan_floats(node, "input", &in, Q8_NO_AXIS, err));
    Q8_TRY(q8_plan_output(node, 0, Q8_FLOAT32, &in->shape, err));
    const bool flattens = node->args[1].word && in->shape.rank > 1;
    const size_t k =
        flattens ? q8_shape_product(&in->shape, 1, in->shape.rank) : q8_scores_width(in);
    return q8_plan_rotated_rows(node, in, k, node->outputs[0], err);
}

static const q8_op_def rotate = {
    .name = "rotate",
    .args = (const q8_arg_def[]){{.name = "input", .kind = Q8_ARG_TENSOR},
                                 {.name = "flatten", .kind = Q8_ARG_WORD, .words = q8_flag_words},
                                 {0}},
    .outputs = {"output"},
    .plan = plan_rotate,
};

typedef struct {
    const q8_tensor *rounded, *exact, *out;
} comparison;

static q8_status measure_loss(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)begin, (void)end, (void)scratch, (void)err;
    const comparison *self = context;
    const float *rounded = self->rounded->data;
    const float *exact = self->exact->data;
    q8_difference difference = {0};
    for (size_t i = 0, count = q8_tensor_count(self->exact); i < count; i++)
        q8_difference_add(&difference, rounded[i], exact[i]);
    *(float *)self->out->data = (float)q8_difference_percent(&difference);
    return Q8_OK;
}

static q8_status plan_loss(q8_node *node, q8_error *err)
{
    const q8_tensor *rounded = node->args[0].tensor;
    Q8_TRY(q8_plan_output(node, 0, Q8_FLOAT32, &(q8_shape){0}, err));
    comparison self = {rounded, node->args[1].tensor, node->outputs[0]};
    const q8_pass pass = {
        .run = measure_loss, Q8_COPY_OF(self), .tiles = 1, .cost_ns = q8_tensor_count(rounded)};
    return q8_plan_pass(node, &pass, err);
}

static const q8_op_def loss = {
    .name = "loss",
    .args = (const q8_arg_def[]){{.name = "rounded", .kind = Q8_ARG_FLOATS},
                                 {.name = "exact", .kind = Q8_ARG_FLOATS},
                                 {0}},
    .outputs = {"output"},
    .plan = plan_loss,
};

/* ---- Rewriting ---- */

/* Passes an argument of a layer through a new step, which has a second argument too. */
static q8_status pass_through(q8_graph *graph, q8_step *layer, const char *name,
                              const q8_op_def *op, q8_operand second, q8_error *err)
{
    q8_operand *operand = q8_step_operand(layer, name);
    q8_step step = {.op = op, .error_prefix = layer->error_prefix, .operands = {*operand, second}};
    Q8_TRY(q8_graph_add_step(graph, &step, NULL, err));
    return q8_graph_bind(graph, operand, step.results[0], err);
}

/* Rotated codes are an ordinary weight to an input that is rotated too. */
static q8_status rotate_input(q8_graph *graph, q8_step *layer, const q8_tensor *weight,
                              q8_error *err)
{
    q8_tensor *plain = q8_copy(graph->arena, weight, sizeof *weight, err);
    Q8_TRY_ALLOC(plain, err);
    plain->precision = Q8_PRECISION_INT8;
    Q8_TRY(q8_graph_set_argument(graph, layer, "weight", plain, err));
    const q8_operand flatten = {.is_given = true, .word = q8_step_word(layer, "flatten")};
    return pass_through(graph, layer, "input", &rotate, flatten, err);
}

/* Whatever its out_type, the result stays float32. */
static q8_status add_exact_layer(q8_graph *graph, q8_step layer, q8_error *err)
{
    static const char *const cleared[] = {"out_type", "out_scale", "out_zero_point"};
    const q8_tensor *weight = q8_step_constant(graph, &layer, "weight");
    q8_operand doubtful_bias = *q8_step_operand(&layer, "bias");
    if (weight && q8_tensor_is_rotated(weight)) {
        Q8_TRY(rotate_input(graph, &layer, weight, err));
        doubtful_bias = (q8_operand){0}; /* it is real, whatever its type */
    }
    if (!weight || weight->dtype != Q8_FLOAT32)
        Q8_TRY(pass_through(graph, &layer, "weight", &real_weight, doubtful_bias, err));
    for (size_t i = 0; i < Q8_LENGTH(cleared); i++)
        *q8_step_operand(&layer, cleared[i]) = (q8_operand){0};
    *q8_step_operand(&layer, "precision") =
        (q8_operand){.is_given = true, .word = Q8_PRECISION_FLOAT32};
    return q8_graph_append_step(graph, &layer, err);
}

/* A step that gives out rows of its weight rounds nothing if they came as codes. */
static q8_status add_exact_rows(q8_graph *graph, q8_step step, q8_error *err)
{
    if (!q8_step_weight_origin(graph, &step).is_codes)
        q8_step_operand(&step, "precision")->word = Q8_PRECISION_FLOAT32;
    return q8_graph_append_step(graph, &step, err);
}

/* Runs the layer as it was beside the exact one, which has taken over its result. */
static q8_status add_loss(q8_graph *graph, q8_step layer, q8_error *err)
{
    q8_step step = {.op = &loss, .error_prefix = layer.error_prefix};
    Q8_TRY(q8_graph_bind(graph, &step.operands[1], layer.results[0], err));
    Q8_TRY(q8_graph_add_step(graph, &layer, NULL, err));
    Q8_TRY(q8_graph_bind(graph, &step.operands[0], layer.results[0], err));
    Q8_TRY(q8_graph_add_step(graph, &step, NULL, err));
    return q8_graph_list_slot(graph, &graph->outputs, step.results[0], err);
}

q8_status q8_graph_make_reference(q8_graph *graph, q8_error *err)
{
    const q8_step *steps = graph->steps;
    const size_t count = graph->step_count;
    graph->steps = NULL;
    graph->step_count = graph->step_capacity = 0;
    for (const q8_step *step = steps; step < steps + count; step++) {
        const bool is_layer = q8_step_is(step, Q8_ROLE_LAYER);
        if (q8_step_has_kind(step, Q8_ARG_FILTER) ||
            (is_layer && q8_step_word(step, "out_type") == Q8_INT32))
            return q8_fail(err, Q8_EINVAL,
                           "%s: there is no float32 counterpart of conv, or of int32 sums",
                           step->error_prefix);
        if (is_layer && q8_step_word(step, "out_type") != Q8_FLOAT32 && q8_graph_is_imported(graph))
            return q8_fail(
                err, Q8_EINVAL,
                "%s: the file is statically quantized, so it has no float32 counterpart; "
                "check the float file that it was made from",
                step->error_prefix);
        if (!q8_step_operand(step, "precision")) {
            Q8_TRY(q8_graph_append_step(graph, step, err));
            continue;
        }
        Q8_TRY((is_layer ? add_exact_layer : add_exact_rows)(graph, *step, err));
        Q8_TRY(add_loss(graph, *step, err));
    }
    return Q8_OK;
}
