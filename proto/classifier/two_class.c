/* Turns a logistic regression's one score into one for each class. */
#include <string.h>

#include "kernels/gemm/gemm.h"
#include "kernels/op_support/convert.h"
#include "proto/classifier/classifier.h"
#include "proto/classifier/columns.h"

/* The score of the first class, if that of the second is z. */
typedef enum {
    ZERO,     /* a softmax of [0, z] is [1 - p, p] */
    OPPOSITE, /* and so is a sigmoid of [-z, z] */
} first_row;

/* ---- The first class's row ---- */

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
    char *data = q8_alloc(graph->arena, q8_size_mul(2, q8_max(bytes, sizeof(int32_t))), err);
    Q8_TRY_ALLOC(rows && data, err);
    if (rows->packed)
        q8_unpack_rows(rows->packed, 0, 1, data + bytes);
    else
        memcpy(data + bytes, rows->data, bytes);
    rows->packed = NULL;
    rows->is_packed = false;
    rows->data = data;
    rows->shape = shape;
    if (kind == ZERO)
        fill_with_zeros(rows, count);
    else
        Q8_TRY(fill_with_opposites(graph->arena, rows, count, err));
    return q8_graph_bind_constant(graph, operand, slot.name, slot.naming, rows, err);
}

/* ---- What the steps after the layer need of it ---- */

/* What a value is, in terms of the layer's output z. */
typedef enum {
    UNRELATED, /* or past a softmax */
    ODD,       /* an odd function of z */
    CHANGED,   /* another function of it */
    SQUASHED,  /* past a sigmoid, where only a softmax would do harm */
} relation;

typedef struct {
    const q8_graph *graph;
    q8_step *layer; /* that makes the scores, with a constant weight and bias; or NULL */
    const q8_tensor *weight, *bias;
    /* The first of the later steps that needs ZERO, needs OPPOSITE, or is wrong with either. */
    const q8_step *softmax, *sigmoid, *obstacle;
} classifier;

/* True also if the argument is absent. */
static bool starts_with_zero(const q8_graph *graph, const q8_step *step, const char *name)
{
    const q8_tensor *values = q8_step_constant(graph, step, name);
    return !q8_step_gives(step, name) ||
           (values && values->data && q8_tensor_count(values) &&
            q8_number_at(values, 0) == q8_zero_point_at(&values->qparams, 0));
}

/* Codes whose range was chosen for z, by the client or by the step, may have no room for -z. */
static bool is_symmetric(const q8_graph *graph, const q8_step *step)
{
    const bool chooses_range = q8_step_gives(step, "dtype") && !q8_step_gives(step, "scale");
    return !chooses_range && q8_step_word(step, "dtype") != Q8_UINT8 &&
           q8_step_word(step, "out_type") != Q8_UINT8 &&
           starts_with_zero(graph, step, "zero_point") &&
           starts_with_zero(graph, step, "out_zero_point");
}

static relation note_step(const q8_step **first, const q8_step *step)
{
    *first = *first ? *first : step;
    return UNRELATED;
}

static relation follow_step(classifier *c, const q8_step *step, relation input)
{
    const q8_activation applied = q8_step_word(step, "activation");
    const bool is_layer = step == c->layer;
    if (q8_step_is(step, Q8_ROLE_SOFTMAX))
        return note_step(&c->softmax, step);
    if (input == SQUASHED)
        return SQUASHED;
    if (q8_step_is(step, Q8_ROLE_SIGMOID) || (is_layer && applied == Q8_SIGMOID)) {
        note_step(input == ODD ? &c->sigmoid : &c->obstacle, step);
        return SQUASHED;
    }
    /* A mean moves both scores alike, which no comparison of them would see. */
    if (applied == Q8_SIGMOID || !starts_with_zero(c->graph, step, "mean"))
        return note_step(&c->obstacle, step);
    const bool is_odd = is_layer ? applied == Q8_NO_ACTIVATION || applied == Q8_TANH
                                 : q8_step_is(step, Q8_ROLE_ODD);
    return is_odd && is_symmetric(c->graph, step) ? input : CHANGED;
}

static relation relation_of_data(const q8_step *step, const relation *relations)
{
    relation found = UNRELATED;
    for (size_t i = 0; step->op->keeps_shape && i < step->operands[0].count; i++)
        found = found ? found : relations[step->operands[0].slots[i]];
    return found;
}

static q8_status find_classifier(const q8_graph *graph, q8_arena *arena, classifier *c,
                                 q8_error *err)
{
    *c = (classifier){.graph = graph};
    if (graph->step_count == 0)
        return Q8_OK;
    q8_columns columns;
    Q8_TRY(q8_graph_columns(graph, q8_graph_scores(graph), arena, &columns, err));
    q8_step *layer = columns.source;
    if (!q8_step_is(layer, Q8_ROLE_LAYER) || q8_step_gives(layer, "indices"))
        return Q8_OK;
    c->weight = q8_step_constant(graph, layer, "weight");
    c->bias = q8_step_constant(graph, layer, "bias");
    if (!c->weight || (!c->bias && q8_step_gives(layer, "bias")))
        return Q8_OK;

    c->layer = layer;
    relation *relations = q8_alloc_zeroed(arena, graph->slot_count, sizeof *relations, err);
    Q8_TRY_ALLOC(relations, err);
    for (const q8_step *step = layer; step < graph->steps + graph->step_count; step++) {
        const relation input = step == layer ? ODD : relation_of_data(step, relations);
        if (input != UNRELATED)
            relations[step->results[0]] = follow_step(c, step, input);
    }
    return Q8_OK;
}

/* Parameters along the inputs are refused when the weight is packed. */
static bool has_one_output(const classifier *c)
{
    const q8_shape *shape = &c->weight->shape;
    return shape->rank > 0 && q8_shape_product(shape, 0, shape->rank - 1) == 1 &&
           !q8_qparams_per_axis(&c->weight->qparams) &&
           (!c->bias || (q8_tensor_count(c->bias) == 1 && !q8_qparams_per_axis(&c->bias->qparams)));
}

/* For the layer itself, or a step that its output reaches. */
static bool suits_two_columns(const q8_step *layer, const q8_step *step)
{
    if (step != layer)
        return !q8_step_is(step, Q8_ROLE_NONE) && !q8_step_is(step, Q8_ROLE_LAYER);
    const q8_activation applied = q8_step_word(step, "activation");
    return applied == Q8_NO_ACTIVATION || applied == Q8_TANH || applied == Q8_SIGMOID;
}

/* Nobody wrote the steps of an imported graph with a second column in mind. */
static q8_status check_imported_steps(const q8_graph *graph, const q8_step *layer, q8_error *err)
{
    if (!q8_graph_is_imported(graph))
        return Q8_OK;
    bool *is_reached = q8_alloc_zeroed(graph->arena, graph->slot_count, sizeof(bool), err);
    Q8_TRY_ALLOC(is_reached, err);
    for (const q8_step *step = layer; step < graph->steps + graph->step_count; step++) {
        bool reaches = step == layer;
        size_t slot;
        Q8_EACH_SLOT (slot, at, step)
            reaches |= is_reached[slot];
        if (reaches && !suits_two_columns(layer, step))
            return q8_fail(err, Q8_EINVAL,
                           "labels: two labels make two classes of the one output of %s, but %s "
                           "would not give their scores; export the model so that it ends in that "
                           "layer or a Sigmoid, or leave out the labels",
                           layer->error_prefix, step->error_prefix);
        for (size_t i = 0; i < q8_op_output_count(step->op); i++)
            is_reached[step->results[i]] = reaches;
    }
    return Q8_OK;
}

q8_status q8_classifier_widen(q8_graph *graph, size_t label_count, q8_error *err)
{
    classifier c;
    if (label_count != 2)
        return Q8_OK;
    Q8_TRY(find_classifier(graph, graph->arena, &c, err));
    if (!c.layer || !has_one_output(&c))
        return Q8_OK;
    Q8_TRY(check_imported_steps(graph, c.layer, err));
    if (c.obstacle || (c.softmax && c.sigmoid))
        return q8_fail(err, Q8_EINVAL,
                       "labels: two labels make two classes of the one output of %s, but %s would "
                       "not give their scores; put either sigmoid or softmax straight after a "
                       "float32 layer, or leave out the labels",
                       c.layer->error_prefix, (c.obstacle ? c.obstacle : c.sigmoid)->error_prefix);
    const first_row kind = c.sigmoid ? OPPOSITE : ZERO;
    *q8_step_operand(c.layer, "num_hidden") = (q8_operand){0};
    if (c.bias)
        Q8_TRY(prepend_row(graph, q8_step_operand(c.layer, "bias"), (q8_shape){1, {2}}, kind, err));
    return prepend_row(graph, q8_step_operand(c.layer, "weight"),
                       (q8_shape){2, {2, q8_tensor_count(c.weight)}}, kind, err);
}

q8_status q8_classifier_has_constant_class(const q8_graph *graph, q8_arena *arena,
                                           bool *is_constant, q8_error *err)
{
    classifier c;
    *is_constant = false;
    Q8_TRY(find_classifier(graph, arena, &c, err));
    if (!c.layer || !(c.sigmoid || c.obstacle) || c.weight->shape.dims[0] != 2 ||
        !starts_with_zero(graph, c.layer, "bias"))
        return Q8_OK;

    const size_t depth = q8_packed_depth(c.weight->packed);
    const q8_tensor row = {.dtype = c.weight->dtype,
                           .data = q8_alloc(arena, q8_packed_row_bytes(c.weight->packed), err)};
    Q8_TRY_ALLOC(row.data, err);
    q8_unpack_rows(c.weight->packed, 0, 1, row.data);
    *is_constant = true;
    for (size_t i = 0; i < depth && *is_constant; i++)
        *is_constant = q8_number_at(&row, i) == q8_zero_point_at(&c.weight->qparams, 0);
    return Q8_OK;
}
