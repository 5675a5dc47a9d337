#include "proto/classifier/classifier.h"

#include <math.h>

#include "kernels/op_support/broadcast.h"
#include "kernels/op_support/convert.h"
#include "kernels/ops/table.h"
#include "proto/classifier/columns.h"

q8_step *q8_graph_final_ranking(const q8_graph *graph)
{
    q8_step *last = q8_graph_last_step(graph);
    return q8_step_is(last, Q8_ROLE_RANKING) ? last : NULL;
}

size_t q8_graph_scores(const q8_graph *graph)
{
    const q8_step *ranking = q8_graph_final_ranking(graph);
    return ranking ? q8_step_slot(ranking, "input") : q8_graph_main_output(graph);
}

static size_t column_count(const q8_tensor_spec *spec)
{
    return spec->shape.rank ? spec->shape.dims[spec->shape.rank - 1] : 1;
}

bool q8_graph_is_imported(const q8_graph *graph)
{
    for (size_t i = 0; i < graph->slot_count; i++) {
        if (q8_slot_is_declared(&graph->slots[i]))
            return true;
    }
    return false;
}

/* True for what an imported ArgMax chose, also after steps that only move or convert it. */
static bool holds_class_numbers(const q8_graph *graph, size_t slot)
{
    if (!q8_graph_is_imported(graph))
        return false;
    const q8_step *maker = q8_graph_producer(graph, slot);
    while (maker && maker->operands[0].count &&
           (maker->op->keeps_shape || maker->op->gives == Q8_GIVES_SAME_TYPE)) {
        slot = maker->operands[0].slots[0];
        maker = q8_graph_producer(graph, slot);
    }
    return q8_step_is(maker, Q8_ROLE_RANKING) && slot == maker->results[1];
}

bool q8_is_one_for_each_row(const q8_graph *graph, const q8_shape *output)
{
    for (size_t i = 0; output->rank == 1 && i < graph->slot_count; i++) {
        const q8_slot *slot = &graph->slots[i];
        const q8_shape *input = q8_slot_is_declared(slot) ? &slot->spec->shape : NULL;
        if (input && input->rank &&
            (input->dims[0] == Q8_ANY_LENGTH
                 ? output->dims[0] == Q8_ANY_LENGTH
                 : input->rank > 1 && input->dims[0] == output->dims[0]))
            return true;
    }
    return false;
}

q8_status q8_classifier_check(const q8_graph *graph, const q8_tensor_spec *specs,
                              size_t label_count, q8_error *err)
{
    for (const q8_step *step = graph->steps; step < graph->steps + graph->step_count; step++) {
        if (q8_step_is(step, Q8_ROLE_SOFTMAX) && column_count(&specs[step->results[0]]) == 1)
            return q8_fail(err, Q8_ESHAPE, "%s: a softmax over one column is always 1; %s",
                           step->error_prefix,
                           q8_graph_is_imported(graph)
                               ? "export the model with a softmax over another axis, or a sigmoid"
                               : "use sigmoid, or give two labels");
    }
    const size_t scores = q8_graph_scores(graph);
    const size_t columns = column_count(&specs[scores]);
    if (label_count && holds_class_numbers(graph, scores))
        return q8_fail(err, Q8_EINVAL,
                       "labels: '%s' holds the class numbers that ArgMax chose, not scores; export "
                       "the model with its scores as the first output",
                       graph->slots[scores].name);
    if (label_count && q8_graph_is_imported(graph) &&
        (columns == Q8_ANY_LENGTH || q8_is_one_for_each_row(graph, &specs[scores].shape)))
        return q8_fail(err, Q8_ESHAPE,
                       "labels: the last axis of '%s' is not one of classes; export the model so "
                       "that it gives [batch, classes], without a squeeze",
                       graph->slots[scores].name);
    if (label_count && columns != Q8_ANY_LENGTH && columns != label_count)
        return q8_fail(err, Q8_ESHAPE, "labels: there are %zu, but '%s' has %zu columns",
                       label_count, graph->slots[scores].name, columns);
    return Q8_OK;
}

/* ---- What a request asks for ---- */

/*
 * True if the step works on the layer's columns alone, and treats them all alike. A step after a
 * ranking does not: it would see places in the shortlist, which only an output has turned back.
 */
static bool suits_any_columns(const q8_graph *graph, const q8_step *layer, const q8_step *step)
{
    bool suits = step->op->keeps_shape || step->op->args[0].flags & Q8_ARG_BROADCAST ||
                 q8_step_is(step, Q8_ROLE_RANKING);
    size_t slot;
    Q8_EACH_SLOT (slot, at, step) {
        const q8_step *maker = q8_graph_producer(graph, slot);
        const q8_tensor *constant = graph->slots[slot].tensor;
        suits &= constant ? q8_tensor_count(constant) == 1
                          : maker && maker >= layer && !q8_step_is(maker, Q8_ROLE_RANKING);
    }
    return suits;
}

/* Nobody wrote the steps of an imported graph with a shortlist in mind. */
static q8_status check_imported_steps(const q8_graph *graph, const q8_step *layer, q8_error *err)
{
    if (!q8_graph_is_imported(graph))
        return Q8_OK;
    q8_columns columns;
    Q8_TRY(q8_graph_columns(graph, layer->results[0], graph->arena, &columns, err));
    for (const q8_step *step = layer + 1; step < graph->steps + graph->step_count; step++) {
        const bool ranks_others =
            q8_step_is(step, Q8_ROLE_RANKING) && !columns.is_shared_by[q8_step_slot(step, "input")];
        if (ranks_others || !suits_any_columns(graph, layer, step))
            return q8_fail(err, Q8_EINVAL, "indices: pick outputs of %s, but %s needs them all",
                           layer->error_prefix, step->error_prefix);
    }
    return Q8_OK;
}

/* Arithmetic with a constant for each column would spread one picked column over all of them. */
static q8_status check_later_steps(const q8_graph *graph, const q8_step *layer, q8_error *err)
{
    for (const q8_step *step = layer + 1; step < graph->steps + graph->step_count; step++) {
        size_t slot;
        Q8_EACH_SLOT (slot, at, step) {
            const q8_tensor *constant = graph->slots[slot].tensor;
            if (step->op->args[at.arg].flags & Q8_ARG_BROADCAST && constant &&
                q8_length_from_end(&constant->shape, 0) > 1)
                return q8_fail(err, Q8_EINVAL, "indices: pick outputs of %s, but %s needs them all",
                               layer->error_prefix, step->error_prefix);
        }
    }
    return Q8_OK;
}

static q8_status apply_shortlist(q8_classifier *classifier, q8_graph *graph,
                                 const q8_tensor *indices, q8_error *err)
{
    q8_step *layer = NULL;
    for (size_t i = 0; i < graph->step_count; i++)
        layer = q8_step_is(&graph->steps[i], Q8_ROLE_LAYER) ? &graph->steps[i] : layer;
    if (!layer)
        return q8_fail(err, Q8_EINVAL, "indices: the model has no linear or fully_connected step");
    if (q8_step_gives(layer, "indices"))
        return q8_fail(err, Q8_EINVAL, "indices: %s already has its own", layer->error_prefix);
    if (indices->dtype != Q8_INT32)
        return q8_fail(err, Q8_ETYPE, "indices: are %s; expected int32 or int64",
                       q8_dtype_name(indices->dtype));
    Q8_TRY(check_later_steps(graph, layer, err));
    Q8_TRY(check_imported_steps(graph, layer, err));
    classifier->shortlist = indices;
    classifier->shortlisted = layer->results[0];
    return q8_graph_set_argument(graph, layer, "indices", indices, err);
}

q8_status q8_classifier_rank(q8_graph *graph, size_t slot, const q8_tensor *k,
                             const char *error_prefix, q8_error *err)
{
    const q8_step *source = q8_graph_producer(graph, slot);
    if (q8_step_is(source, Q8_ROLE_LAYER) && q8_step_word(source, "out_type") == Q8_INT32)
        return q8_fail(err, Q8_EINVAL, "%s: cannot rank int32 sums, which lack their scales",
                       error_prefix);
    if (holds_class_numbers(graph, slot))
        return q8_fail(err, Q8_EINVAL,
                       "%s: '%s' holds the class numbers that ArgMax chose, not scores; export the "
                       "model with its scores as the first output",
                       error_prefix, graph->slots[slot].name);
    q8_step step = {.op = &q8_op_top_k, .error_prefix = error_prefix};
    Q8_TRY(q8_graph_bind(graph, q8_step_operand(&step, "input"), slot, err));
    Q8_TRY(q8_graph_set_argument(graph, &step, "k", k, err));
    Q8_TRY(q8_graph_add_step(graph, &step, NULL, err));
    Q8_TRY(q8_graph_list_slot(graph, &graph->retained, step.results[0], err));
    return q8_graph_list_slot(graph, &graph->retained, step.results[1], err);
}

/* Puts `values` and `indices` in the place of the main output. */
static q8_status apply_top_k(q8_graph *graph, const q8_tensor *k, q8_error *err)
{
    const size_t scores = q8_graph_main_output(graph);
    const q8_slot_list old = graph->outputs;
    Q8_TRY(q8_classifier_rank(graph, scores, k, "top_k", err));
    graph->outputs = graph->retained;
    graph->retained = (q8_slot_list){0};
    for (size_t i = 0; i < old.count; i++) {
        const char *name = graph->slots[old.slots[i]].name;
        if (strcmp(name, "indices") == 0 || (strcmp(name, "values") == 0 && old.slots[i] != scores))
            return q8_fail(err, Q8_EINVAL, "top_k: the model already has an output '%s'", name);
        if (old.slots[i] != scores)
            Q8_TRY(q8_graph_list_slot(graph, &graph->outputs, old.slots[i], err));
    }
    return Q8_OK;
}

q8_status q8_classifier_select(q8_classifier *classifier, q8_graph *graph, const q8_tensor *indices,
                               const q8_tensor *top_k, q8_error *err)
{
    if (indices)
        Q8_TRY(apply_shortlist(classifier, graph, indices, err));
    if (top_k)
        Q8_TRY(apply_top_k(graph, top_k, err));
    if (!indices || !q8_graph_final_ranking(graph))
        return Q8_OK;
    /* Positions are turned back into the layer's own, so they must be that layer's columns. */
    const size_t ranked = q8_graph_scores(graph);
    q8_columns columns;
    Q8_TRY(q8_graph_columns(graph, ranked, graph->arena, &columns, err));
    if (columns.is_shared_by[classifier->shortlisted])
        return Q8_OK;
    return q8_fail(err, Q8_EINVAL, "indices: pick outputs of %s, but top_k ranks '%s' instead",
                   q8_graph_producer(graph, classifier->shortlisted)->error_prefix,
                   graph->slots[ranked].name);
}

/* ---- Labels ---- */

static bool has_varying_indices(const q8_graph *graph, const q8_step *step)
{
    const size_t slot = q8_step_slot(step, "indices");
    return slot != Q8_NONE && graph->slots[slot].kind != Q8_SLOT_CONSTANT;
}

/* The step that picks a layer's rows anew for each call: the layer, or the maker of its weight. */
static const q8_step *row_picker(const q8_graph *graph, const q8_step *layer)
{
    if (!q8_step_is(layer, Q8_ROLE_LAYER))
        return NULL;
    const size_t weight = q8_step_slot(layer, "weight");
    for (size_t i = (size_t)(layer - graph->steps) + 1; i-- > 0;) {
        const q8_step *step = &graph->steps[i];
        const bool takes_rows = step->results[0] == weight && !q8_step_is(step, Q8_ROLE_LAYER);
        if ((step == layer || takes_rows) && has_varying_indices(graph, step))
            return step;
    }
    return NULL;
}

q8_status q8_classifier_retain(const q8_classifier *classifier, q8_graph *graph, q8_error *err)
{
    if (classifier->labels.count == 0)
        return Q8_OK;
    q8_columns columns;
    Q8_TRY(q8_graph_columns(graph, classifier->scores, graph->arena, &columns, err));
    const q8_step *picker = row_picker(graph, columns.source);
    if (picker)
        Q8_TRY(q8_graph_list_slot(graph, &graph->retained, q8_step_slot(picker, "indices"), err));
    for (size_t i = 0; i < graph->step_count; i++) {
        const q8_step *step = &graph->steps[i];
        if (q8_step_is(step, Q8_ROLE_RANKING))
            Q8_TRY(q8_graph_list_slot(graph, &graph->retained, step->results[0], err));
    }
    return Q8_OK;
}

/* There is a label for each row that could be picked, or else for each one that was. */
static q8_status follow_picker(const q8_plan *plan, const q8_step *picker, q8_classes *classes,
                               q8_error *err)
{
    const q8_shape *weight = &plan->values[q8_step_slot(picker, "weight")]->shape;
    const q8_tensor *indices = plan->values[q8_step_slot(picker, "indices")];
    const size_t rows = q8_shape_product(weight, 0, weight->rank - 1);
    if (classes->labels.count == rows)
        classes->label_rows = indices;
    else if (classes->labels.count != q8_tensor_count(indices))
        return q8_fail(err, Q8_ESHAPE,
                       "labels: there are %zu, but the weight that %s picks from has %zu rows",
                       classes->labels.count, picker->error_prefix, rows);
    return Q8_OK;
}

q8_status q8_classes_of(const q8_classifier *classifier, const q8_plan *plan,
                        const q8_step *ranking, q8_classes *classes, q8_error *err)
{
    const q8_graph *graph = plan->graph;
    *classes = (q8_classes){.values = plan->values[ranking->results[0]],
                            .indices = plan->values[ranking->results[1]]};
    if (!classifier->labels.count && !classifier->shortlist)
        return Q8_OK;
    q8_columns columns;
    Q8_TRY(q8_graph_columns(graph, q8_step_slot(ranking, "input"), graph->arena, &columns, err));
    classes->ranks_shortlist =
        classifier->shortlist && columns.is_shared_by[classifier->shortlisted];
    /* The columns that a ranking makes are places in it, and no classes. */
    if (!classifier->labels.count || q8_step_is(columns.source, Q8_ROLE_RANKING) ||
        !columns.is_shared_by[classifier->scores])
        return Q8_OK;
    classes->labels = classifier->labels;
    Q8_TRY(q8_graph_columns(graph, classifier->scores, graph->arena, &columns, err));
    const q8_step *picker = row_picker(graph, columns.source);
    return picker ? follow_picker(plan, picker, classes, err) : Q8_OK;
}

/* The step that took these indices has found them whole and in range. */
static size_t index_at(const q8_tensor *indices, size_t position)
{
    const q8_qparams *params = &indices->qparams;
    const double code = q8_number_at(indices, position) - q8_zero_point_at(params, position);
    return (size_t)(params->scale_count ? (float)code * q8_scale_at(params, position) : code);
}

q8_status q8_class_label(const q8_classes *classes, size_t i, const char **label, q8_error *err)
{
    *label = NULL;
    if (classes->labels.count == 0 || isnan(q8_number_at(classes->values, i)))
        return Q8_OK;
    size_t index = (size_t)q8_number_at(classes->indices, i);
    if (classes->label_rows && index < q8_tensor_count(classes->label_rows))
        index = index_at(classes->label_rows, index);
    /* A model of no fixed width shows this only when it runs. */
    if (index >= classes->labels.count)
        return q8_fail(err, Q8_ESHAPE, "labels: there are %zu, too few for index %zu",
                       classes->labels.count, index);
    *label = classes->labels.items[index];
    return Q8_OK;
}

/* ---- The shortlist ---- */

typedef struct {
    const int32_t *ranked, *shortlist;
    int32_t *restored;
} restoration;

static q8_status restore_indices(void *context, size_t begin, size_t end, void *scratch,
                                 q8_error *err)
{
    (void)scratch, (void)err;
    const restoration *self = context;
    for (size_t i = begin; i < end; i++)
        self->restored[i] = self->shortlist[self->ranked[i]];
    return Q8_OK;
}

q8_status q8_classifier_restore_indices(const q8_classifier *classifier, const q8_plan *plan,
                                        q8_passes *passes, q8_error *err)
{
    const q8_graph *graph = plan->graph;
    if (!classifier->shortlist)
        return Q8_OK;
    q8_columns columns;
    Q8_TRY(q8_graph_columns(graph, classifier->shortlisted, passes->arena, &columns, err));
    for (const q8_step *step = graph->steps; step < graph->steps + graph->step_count; step++) {
        if (!q8_step_is(step, Q8_ROLE_RANKING) ||
            !columns.is_shared_by[q8_step_slot(step, "input")] ||
            !q8_graph_keeps(graph, step->results[1]))
            continue;
        /* They get new memory, since another output may be a view of the old. */
        q8_tensor *indices = (q8_tensor *)plan->values[step->results[1]];
        const size_t count = q8_tensor_count(indices);
        restoration self = {indices->data, classifier->shortlist->data,
                            q8_alloc(passes->arena, q8_tensor_bytes(indices), err)};
        Q8_TRY_ALLOC(self.restored, err);
        indices->data = self.restored;
        const q8_pass pass = {
            .run = restore_indices, Q8_COPY_OF(self), .tiles = count, .cost_ns = count};
        Q8_TRY(q8_passes_add(passes, &pass, err));
    }
    return Q8_OK;
}
