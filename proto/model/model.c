#include "proto/model/model.h"

#include <string.h>

#include "kernels/graph/compile.h"
#include "proto/import/document.h"
#include "proto/import/doubts.h"
#include "proto/model/model_file.h"

typedef struct {
    q8_work *work;
    const q8_engine *engine;
    const q8_body *body;
    const q8_value *query;
    q8_document document;
    q8_graph graph;
    q8_model *model;
} loader;

q8_model *q8_model_retain(q8_model *model)
{
    if (model)
        atomic_fetch_add(&model->references, 1);
    return model;
}

void q8_model_release(q8_model *model)
{
    if (model && atomic_fetch_sub(&model->references, 1) == 1)
        q8_arena_release(&model->arena);
}

q8_status q8_model_check_name(const char *name, q8_error *err)
{
    static const char allowed[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.-";
    const size_t length = strspn(name, allowed);
    if (length == 0 || length > Q8_MAX_MODEL_NAME || name[length] || strchr("_.-", name[0]))
        return q8_fail(err, Q8_EINVAL,
                       "'%.140s' cannot name a model: use 1 to %d letters, digits, '_', '.' and "
                       "'-', starting with a letter or a digit",
                       name, Q8_MAX_MODEL_NAME);
    return Q8_OK;
}

q8_status q8_check_labels(const q8_graph *graph, const q8_outline *outlines, q8_strings labels,
                          q8_error *err)
{
    const size_t scores = q8_graph_scores(graph);
    const q8_shape *shape = &outlines[scores].shape;
    const size_t columns = shape->rank ? shape->dims[shape->rank - 1] : 1;
    if (labels.count && columns != Q8_ANY_LENGTH && columns != labels.count)
        return q8_fail(err, Q8_ESHAPE, "labels: there are %zu, but '%s' has %zu columns",
                       labels.count, graph->slots[scores].name, columns);
    return Q8_OK;
}

static q8_status list_tensors(q8_model *model, q8_error *err)
{
    const q8_graph *graph = &model->graph;
    q8_tensor_list *tensors = &model->tensors;
    tensors->items = q8_alloc(&model->arena, graph->slot_count * sizeof *tensors->items, err);
    if (!tensors->items)
        return q8_failure(err);
    model->tensor_names.arena = &model->arena;
    for (size_t i = 0; i < graph->slot_count; i++) {
        const q8_slot *slot = &graph->slots[i];
        if (!slot->tensor || slot->naming == Q8_NAME_LITERAL)
            continue;
        Q8_TRY(q8_names_set(&model->tensor_names, slot->name, tensors->count, err));
        tensors->items[tensors->count++] = (q8_named_tensor){slot->name, slot->tensor};
    }
    return Q8_OK;
}

static q8_status list_ports(q8_model *model, const q8_outline *outlines, q8_error *err)
{
    const q8_graph *graph = &model->graph;
    size_t input_count = 0;
    for (size_t i = 0; i < graph->slot_count; i++)
        input_count += graph->slots[i].kind == Q8_SLOT_INPUT;
    if (input_count > Q8_MAX_LIST)
        return q8_fail(err, Q8_EINVAL, "the model has %zu inputs; the limit is %d", input_count,
                       Q8_MAX_LIST);
    q8_ports *inputs = &model->inputs;
    q8_ports *outputs = &model->outputs;
    inputs->items = q8_alloc(&model->arena, input_count * sizeof(q8_port), err);
    outputs->items = q8_alloc(&model->arena, graph->outputs.count * sizeof(q8_port), err);
    if (!inputs->items || !outputs->items)
        return q8_failure(err);
    for (size_t i = 0; i < graph->slot_count; i++) {
        if (graph->slots[i].kind == Q8_SLOT_INPUT)
            inputs->items[inputs->count++] = (q8_port){graph->slots[i].name, i, outlines[i]};
    }
    for (; outputs->count < graph->outputs.count; outputs->count++) {
        const size_t slot = graph->outputs.slots[outputs->count];
        outputs->items[outputs->count] = (q8_port){graph->slots[slot].name, slot, outlines[slot]};
    }
    return Q8_OK;
}

q8_status q8_label_at(const q8_labels *labels, size_t index, const char **label, q8_error *err)
{
    if (index >= labels->count)
        return q8_fail(err, Q8_ESHAPE, "labels: there are %zu, too few for index %zu",
                       labels->count, index);
    *label = labels->items[index];
    return Q8_OK;
}

q8_status q8_labels_copy(q8_arena *arena, q8_strings names, q8_labels *labels, q8_error *err)
{
    size_t bytes = 0;
    for (size_t i = 0; i < names.count; i++)
        bytes += strlen(names.items[i]) + 1;
    *labels = (q8_labels){q8_alloc(arena, names.count * sizeof(char *), err), names.count, 0};
    char *text = labels->items ? q8_alloc(arena, bytes, err) : NULL;
    if (!text)
        return q8_failure(err);
    for (size_t i = 0; i < names.count; i++) {
        const size_t length = strlen(names.items[i]);
        labels->longest = q8_max(labels->longest, length);
        labels->items[i] = memcpy(text, names.items[i], length + 1);
        text += length + 1;
    }
    return Q8_OK;
}

/* MODEL/weight finds a lone matrix in a set of weights, as it does in a model of one layer. */
static q8_status name_lone_matrix(q8_model *model, q8_error *err)
{
    size_t count = 0;
    size_t matrix = 0;
    for (size_t i = 0; i < model->tensors.count; i++) {
        if (model->tensors.items[i].tensor->packed) {
            matrix = i;
            count++;
        }
    }
    if (model->outputs.count || count != 1 ||
        q8_names_get(&model->tensor_names, "weight") != Q8_NONE)
        return Q8_OK;
    return q8_names_set(&model->tensor_names, "weight", matrix, err);
}

/* First those from its import, which its file keeps, and then those that every load finds anew. */
static q8_status list_warnings(q8_model *model, const q8_notes *kept, q8_arena *scratch,
                               q8_error *err)
{
    q8_notes found = {0};
    Q8_TRY(q8_doubt_model(scratch, &model->graph, &found, err));
    const char *all[2 * Q8_MAX_WARNINGS];
    memcpy(all, kept->warnings, sizeof kept->warnings);
    memcpy(all + kept->warning_count, found.warnings, sizeof found.warnings);
    const q8_strings sentences = {all, kept->warning_count + found.warning_count};
    q8_labels copy;
    Q8_TRY(q8_labels_copy(&model->arena, sentences, &copy, err));
    model->warnings = (q8_strings){copy.items, copy.count};
    return Q8_OK;
}

static q8_status finish_model(void *context, q8_error *err)
{
    loader *l = context;
    q8_model *model = l->model;
    if (q8_document_is_weight_set(&l->document)) {
        model->graph.outputs.count = 0;
    } else {
        q8_outline *outlines;
        Q8_TRY(q8_graph_check(&model->graph, l->engine->isa, l->work, &outlines, err));
        Q8_TRY(q8_check_labels(&model->graph, outlines, l->document.labels, err));
        Q8_TRY(list_ports(model, outlines, err));
        Q8_TRY(q8_labels_copy(&model->arena, l->document.labels, &model->labels, err));
    }
    Q8_TRY(list_tensors(model, err));
    Q8_TRY(name_lone_matrix(model, err));
    const q8_notes *notes = &l->document.notes;
    Q8_TRY(list_warnings(model, notes, l->work->arena, err));
    Q8_TRY(q8_model_write_texts(model, notes, l->document.drops_unused, l->work->arena, err));
    return q8_model_set_checksum(l->work, model, err);
}

static q8_status prepare_graph(void *context, q8_error *err)
{
    loader *l = context;
    if (l->document.labels.count == 2)
        Q8_TRY(q8_graph_add_negative_class(&l->graph, err));
    const q8_prepare_options options = {l->document.scaling,
                                        q8_is_model_file(l->body) && l->query->count == 0};
    return q8_graph_prepare(l->work, l->engine, &l->graph, options, &l->model->arena,
                            &l->model->graph, err);
}

/* Scales that q8d chose itself are right, however large. */
static q8_status review_scales(void *context, q8_error *err)
{
    loader *l = context;
    return l->document.is_model_file ? Q8_OK
                                     : q8_doubt_given_scales(&l->graph, &l->document.notes, err);
}

static q8_status read_document(void *context, q8_error *err)
{
    loader *l = context;
    Q8_TRY(q8_document_read(l->work->arena, l->body, l->query, &l->document, err));
    return q8_document_graph(l->work, &l->document, NULL, NULL, &l->graph, err);
}

static q8_status verify_file(void *context, q8_error *err)
{
    const loader *l = context;
    return q8_model_file_verify(l->work, l->body, err);
}

q8_status q8_model_load(q8_work *work, const q8_engine *engine, q8_budget *budget,
                        const q8_body *body, const q8_value *query, q8_model **model, q8_error *err)
{
    q8_arena arena = {.budget = budget};
    *model = q8_alloc_zeroed(&arena, 1, sizeof **model, err);
    if (!*model)
        return q8_failure(err);
    (*model)->arena = arena;
    atomic_init(&(*model)->references, 1);

    loader *l = q8_alloc(work->arena, sizeof *l, err);
    if (!l)
        return q8_failure(err);
    *l = (loader){.work = work, .engine = engine, .body = body, .query = query, .model = *model};
    static q8_stage_fn *const stages[] = {verify_file, read_document, review_scales, prepare_graph,
                                          finish_model};
    for (size_t i = 0; i < Q8_LENGTH(stages); i++)
        Q8_TRY(q8_work_then(work, stages[i], l, err));
    return Q8_OK;
}
