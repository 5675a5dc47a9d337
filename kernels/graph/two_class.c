/* Turns a logistic regression's one score into one for each class. */
#include <string.h>

#include "kernels/gemm/gemm.h"
#include "kernels/graph/columns.h"
#include "kernels/graph/prepare.h"
#include "kernels/ops/convert.h"
#include "kernels/ops/table.h"

/* The score of the first class, if that of the second is z. */
typedef enum {
    ZERO,     /* a softmax of [0, z] is [1 - p, p] */
    OPPOSITE, /* and so is a sigmoid of [-z, z] */
} first_row;

static void fill_with_zeros(const q8_tensor *rows, size_t count)
{
    if (rows->dtype == Q8_FLOAT32)
        memset(rows->data, 0, count * sizeof(float));
    for (size_t i = 0; rows->dtype != Q8_FLOAT32 && i < count; i++)
        q8_set_integer(rows, i, q8_zero_point_at(&rows->qparams, 0));
}

/* The least code has no opposite, so the codes and the zero point are mirrored in the range. */
static q8_status mirror_codes(q8_arena *arena, q8_tensor *rows, size_t count, q8_error *err)
{
    const int64_t ends = (int64_t)q8_dtype_min(rows->dtype) + q8_dtype_max(rows->dtype);
    const int32_t zero_point = q8_zero_point_at(&rows->qparams, 0);
    const int32_t zero_points[] = {(int32_t)(ends - zero_point), zero_point};
    for (size_t i = 0; i < count; i++)
        q8_set_integer(rows, i, (int32_t)(ends - (int64_t)q8_number_at(rows, count + i)));
    rows->qparams.zero_point = q8_copy(arena, zero_points, sizeof zero_points, err);
    rows->qparams.zero_point_count = 2;
    rows->qparams.axis = 0;
    return rows->qparams.zero_point ? Q8_OK : q8_failure(err);
}

/* With a zero point, a bias would no longer be in accumulator units. */
static q8_status negate_plain_bias(q8_tensor *pair, q8_error *err)
{
    const double bias = q8_number_at(pair, 1);
    if (bias == INT32_MIN)
        return q8_fail(err, Q8_EOVERFLOW, "bias: the opposite of %.0f does not fit in int32", bias);
    pair->dtype = Q8_INT32;
    q8_set_integer(pair, 0, -(int32_t)bias);
    q8_set_integer(pair, 1, (int32_t)bias);
    return Q8_OK;
}

static q8_status fill_with_opposites(q8_arena *arena, q8_tensor *rows, size_t count, q8_error *err)
{
    if (rows->shape.rank == 1 && q8_tensor_is_plain_integer(rows))
        return negate_plain_bias(rows, err);
    if (rows->dtype != Q8_FLOAT32)
        return mirror_codes(arena, rows, count, err);
    float *values = rows->data;
    for (size_t i = 0; i < count; i++)
        values[i] = -values[count + i];
    return Q8_OK;
}

/* Binds the operand to a copy of its constant that has the first class's row in front. */
static q8_status prepend_row(q8_graph *graph, q8_operand *operand, q8_shape shape, first_row kind,
                             q8_error *err)
{
    const q8_slot slot = graph->slots[operand->slots[0]];
    const size_t count = q8_tensor_count(slot.tensor);
    const size_t bytes = q8_tensor_bytes(slot.tensor);
    q8_tensor *rows = q8_copy(graph->arena, slot.tensor, sizeof *rows, err);
    char *data = q8_alloc(graph->arena, q8_mul(2, q8_max(bytes, sizeof(int32_t))), err);
    if (!rows || !data)
        return q8_failure(err);
    if (rows->packed)
        q8_unpack_rows(rows->packed, 0, 1, data + bytes);
    else
        memcpy(data + bytes, rows->data, bytes);
    rows->packed = NULL;
    rows->data = data;
    rows->shape = shape;
    if (kind == ZERO)
        fill_with_zeros(rows, count);
    else
        Q8_TRY(fill_with_opposites(graph->arena, rows, count, err));
    return q8_graph_bind_constant(graph, operand, slot.name, slot.naming, rows, err);
}

static bool applies_sigmoid(const q8_step *step)
{
    const q8_operand *activation = q8_step_operand(step, "activation");
    return step->op == &q8_op_sigmoid || (activation && activation->word == Q8_SIGMOID);
}

/* Looks at the steps from the layer to the scores, up to a sigmoid, which gives probabilities. */
static q8_status choose_first_row(const q8_graph *graph, const q8_step *layer, first_row *kind,
                                  q8_error *err)
{
    *kind = applies_sigmoid(layer) ? OPPOSITE : ZERO;
    const q8_step *path[Q8_MAX_STEPS];
    size_t length = 0;
    size_t slot = q8_graph_scores(graph);
    for (const q8_step *step = q8_graph_last_step(graph); step > layer; step--) {
        if (step->results[0] == slot) {
            path[length++] = step;
            slot = step->operands[0].slots[0];
        }
    }
    bool is_logit = !q8_step_operand(layer, "activation")->word;
    for (; length > 0 && *kind == ZERO; length--) {
        const q8_step *step = path[length - 1];
        if (step->op == &q8_op_sigmoid && is_logit)
            *kind = OPPOSITE;
        else if (applies_sigmoid(step) || step->op == &q8_op_standardize)
            return q8_fail(err, Q8_EINVAL,
                           "labels: two labels make two classes of the one output of %s, but %s "
                           "would not give their probabilities; put sigmoid or softmax straight "
                           "after the layer, or leave out the labels",
                           layer->place, step->place);
        is_logit &= step->op == &q8_op_dequantize;
    }
    return Q8_OK;
}

q8_status q8_graph_add_negative_class(q8_graph *graph, q8_error *err)
{
    if (graph->step_count == 0)
        return Q8_OK;
    q8_columns columns;
    Q8_TRY(q8_graph_columns(graph, q8_graph_scores(graph), graph->arena, &columns, err));
    q8_step *layer = columns.source;
    if (!layer || !q8_step_is_layer(layer) || q8_step_operand(layer, "indices")->is_given)
        return Q8_OK;
    const size_t bias_slot = q8_step_slot(layer, "bias");
    const q8_tensor *weight = graph->slots[q8_step_slot(layer, "weight")].tensor;
    const q8_tensor *bias = bias_slot == Q8_NONE ? NULL : graph->slots[bias_slot].tensor;
    if (!weight || weight->shape.rank == 0 ||
        q8_shape_product(&weight->shape, 0, weight->shape.rank - 1) != 1 ||
        (bias_slot != Q8_NONE && (!bias || q8_tensor_count(bias) != 1)))
        return Q8_OK;
    /* Parameters along the inputs are refused when the weight is packed. */
    if (q8_qparams_per_axis(&weight->qparams) || (bias && q8_qparams_per_axis(&bias->qparams)))
        return Q8_OK;

    first_row kind;
    Q8_TRY(choose_first_row(graph, layer, &kind, err));
    *q8_step_operand(layer, "num_hidden") = (q8_operand){0};
    if (bias)
        Q8_TRY(prepend_row(graph, q8_step_operand(layer, "bias"), (q8_shape){1, {2}}, kind, err));
    return prepend_row(graph, q8_step_operand(layer, "weight"),
                       (q8_shape){2, {2, q8_tensor_count(weight)}}, kind, err);
}

q8_status q8_graph_has_constant_class(const q8_graph *graph, q8_arena *arena, bool *is_constant,
                                      q8_error *err)
{
    *is_constant = false;
    q8_columns columns;
    Q8_TRY(q8_graph_columns(graph, q8_graph_scores(graph), arena, &columns, err));
    const q8_step *layer = columns.source;
    if (!layer || !q8_step_is_layer(layer))
        return Q8_OK;
    const size_t bias_slot = q8_step_slot(layer, "bias");
    const q8_tensor *weight = graph->slots[q8_step_slot(layer, "weight")].tensor;
    const q8_tensor *bias = bias_slot == Q8_NONE ? NULL : graph->slots[bias_slot].tensor;
    first_row kind;
    if (!weight || weight->shape.dims[0] != 2 ||
        (bias && q8_tensor_count(bias) && q8_number_at(bias, 0) != 0) ||
        (choose_first_row(graph, layer, &kind, &(q8_error){0}) == Q8_OK && kind == ZERO))
        return Q8_OK;

    const size_t depth = q8_packed_depth(weight->packed);
    const q8_tensor row = {.dtype = weight->dtype, .data = q8_alloc(arena, depth, err)};
    if (!row.data)
        return q8_failure(err);
    q8_unpack_rows(weight->packed, 0, 1, row.data);
    *is_constant = true;
    for (size_t i = 0; i < depth && *is_constant; i++)
        *is_constant = q8_number_at(&row, i) == q8_zero_point_at(&weight->qparams, 0);
    return Q8_OK;
}
