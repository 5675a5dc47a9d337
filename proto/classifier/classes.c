#include "proto/classifier/classes.h"

#include <math.h>

#include "kernels/op_support/convert.h"
#include "proto/call/call.h"
#include "proto/classifier/columns.h"

/* A request's top_k adds a step, but the labels stay with the scores that the model gave them to.
 */
static size_t labelled_slot(const q8_call *call)
{
    return q8_graph_scores(call->model ? &call->model->graph : &call->graph);
}

static bool has_varying_indices(const q8_graph *graph, const q8_step *step)
{
    const size_t slot = q8_step_slot(step, "indices");
    return slot != Q8_NONE && graph->slots[slot].kind != Q8_SLOT_CONSTANT;
}

/* The step that picks a layer's rows anew for each call: the layer, or the maker of its weight. */
static const q8_step *row_picker(const q8_graph *graph, const q8_step *layer)
{
    if (!layer || !q8_step_is_layer(layer))
        return NULL;
    const size_t weight = q8_step_slot(layer, "weight");
    for (size_t i = (size_t)(layer - graph->steps) + 1; i-- > 0;) {
        const q8_step *step = &graph->steps[i];
        const bool takes_rows = step->results[0] == weight && !q8_step_is_layer(step);
        if ((step == layer || takes_rows) && has_varying_indices(graph, step))
            return step;
    }
    return NULL;
}

q8_status q8_classes_retain(q8_call *call, q8_error *err)
{
    if (call->labels.count == 0)
        return Q8_OK;
    q8_graph *graph = &call->graph;
    q8_slot_list *retained = &graph->retained;
    q8_columns columns;
    Q8_TRY(q8_graph_columns(graph, labelled_slot(call), call->work->arena, &columns, err));
    retained->slots = q8_alloc(call->work->arena, 2 * sizeof(size_t), err);
    if (!retained->slots)
        return q8_failure(err);
    const q8_step *picker = row_picker(graph, columns.source);
    const q8_step *last = q8_graph_last_step(graph);
    if (picker)
        retained->slots[retained->count++] = q8_step_slot(picker, "indices");
    if (last && last->op == &q8_op_top_k)
        retained->slots[retained->count++] = last->results[0];
    return Q8_OK;
}

/* There is a label for each row that could be picked, or else for each one that was. */
static q8_status follow_picker(const q8_call *call, const q8_step *picker, q8_classes *classes,
                               q8_error *err)
{
    const q8_shape *weight = &call->plan.values[q8_step_slot(picker, "weight")]->shape;
    const q8_tensor *indices = call->plan.values[q8_step_slot(picker, "indices")];
    const size_t rows = q8_shape_product(weight, 0, weight->rank - 1);
    if (classes->labels.count == rows)
        classes->label_rows = indices;
    else if (classes->labels.count != q8_tensor_count(indices))
        return q8_fail(err, Q8_ESHAPE,
                       "labels: there are %zu, but the weight that %s picks from has %zu rows",
                       classes->labels.count, picker->place, rows);
    return Q8_OK;
}

q8_status q8_classes_of(const q8_call *call, size_t slot, q8_classes *classes, q8_error *err)
{
    const q8_graph *graph = &call->graph;
    *classes = (q8_classes){0};
    if (!call->labels.count && !call->options.indices)
        return Q8_OK;
    q8_columns columns;
    Q8_TRY(q8_graph_columns(graph, slot, call->work->arena, &columns, err));
    if (call->options.indices && columns.is_shared_by[q8_graph_last_layer(graph)->results[0]])
        classes->shortlist = call->options.indices;
    /* The columns that a top_k makes are places in a ranking, and no classes. */
    const bool are_places = columns.source && columns.source->op == &q8_op_top_k;
    if (!call->labels.count || are_places || !columns.is_shared_by[labelled_slot(call)])
        return Q8_OK;
    classes->labels = call->labels;
    Q8_TRY(q8_graph_columns(graph, labelled_slot(call), call->work->arena, &columns, err));
    const q8_step *picker = row_picker(graph, columns.source);
    return picker ? follow_picker(call, picker, classes, err) : Q8_OK;
}

/* The step that took these indices has found them whole and in range. */
static size_t index_at(const q8_tensor *indices, size_t place)
{
    const q8_qparams *params = &indices->qparams;
    const double code = q8_number_at(indices, place) - q8_zero_point_at(params, place);
    return (size_t)(params->scale_count ? (float)code * q8_scale_at(params, place) : code);
}

q8_status q8_class_label(const q8_classes *classes, size_t index, float score, const char **label,
                         q8_error *err)
{
    *label = NULL;
    if (classes->labels.count == 0 || isnan(score))
        return Q8_OK;
    if (classes->label_rows && index < q8_tensor_count(classes->label_rows))
        index = index_at(classes->label_rows, index);
    return q8_label_at(&classes->labels, index, label, err);
}

typedef struct {
    const q8_tensor *ranked, *shortlist;
} restoration;

static q8_status restore_indices(void *context, size_t begin, size_t end, void *scratch,
                                 q8_error *err)
{
    (void)scratch, (void)err;
    const restoration *job = context;
    int32_t *ranked = job->ranked->data;
    const int32_t *shortlist = job->shortlist->data;
    for (size_t i = begin; i < end; i++)
        ranked[i] = shortlist[ranked[i]];
    return Q8_OK;
}

static bool is_output(const q8_graph *graph, size_t slot)
{
    for (size_t i = 0; i < graph->outputs.count; i++) {
        if (graph->outputs.slots[i] == slot)
            return true;
    }
    return false;
}

q8_status q8_classes_restore_indices(const q8_call *call, q8_error *err)
{
    const q8_graph *graph = &call->graph;
    if (!call->options.indices)
        return Q8_OK;
    q8_columns columns;
    const size_t narrowed = q8_graph_last_layer(graph)->results[0];
    Q8_TRY(q8_graph_columns(graph, narrowed, call->work->arena, &columns, err));
    for (size_t i = 0; i < graph->step_count; i++) {
        const q8_step *step = &graph->steps[i];
        if (step->op != &q8_op_top_k || !columns.is_shared_by[q8_step_slot(step, "input")] ||
            !is_output(graph, step->results[1]))
            continue;
        const restoration job = {call->plan.values[step->results[1]], call->options.indices};
        const size_t count = q8_tensor_count(job.ranked);
        const q8_pass pass = {.run = restore_indices,
                              .context = q8_copy(call->work->arena, &job, sizeof job, err),
                              .tiles = count,
                              .cost_ns = count};
        Q8_TRY(pass.context ? q8_work_add(call->work, &pass, err) : q8_failure(err));
    }
    return Q8_OK;
}
