#include "proto/model/model.h"

#include <string.h>

#include "kernels/graph/signature.h"
#include "proto/model/model_file.h"

q8_model *q8_model_new(q8_budget *budget, q8_error *err)
{
    q8_arena arena = {.budget = budget};
    q8_model *model = q8_alloc_zeroed(&arena, 1, sizeof *model, err);
    if (model) {
        model->arena = arena;
        atomic_init(&model->references, 1);
    }
    return model;
}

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

const char *q8_model_why_no_texts(const q8_model *model)
{
    for (size_t i = 0; i < model->warnings.count; i++) {
        const char *warning = model->warnings.items[i];
        if (q8_starts_with(warning, strlen(warning), Q8_NO_TEXT_MODEL))
            return warning;
    }
    for (size_t i = 0; !model->outputs.count && i < model->tensors.count; i++) {
        if (strstr(model->tensors.items[i].name, "embeddings.word_embeddings"))
            return "A text encoder needs its whole folder, given to --models or to q8d convert.";
    }
    return NULL;
}

q8_status q8_model_check_runnable(const q8_model *model, q8_error *err)
{
    if (model->outputs.count)
        return Q8_OK;
    const char *why = q8_model_why_no_texts(model);
    if (why)
        return q8_fail(err, Q8_EINVAL, "model '%s' is a set of weights with no steps. %s",
                       model->name, why);
    return q8_fail(err, Q8_EINVAL,
                   "model '%s' is a set of weights with no steps; name its layers in order, as in "
                   "PUT ?layers=fc1,relu,fc2 or, for a file under --models, q8d convert --layers; "
                   "or name its tensors as %s/TENSOR in /v1/ops",
                   model->name, model->name);
}

static q8_status list_tensors(q8_model *model, q8_error *err)
{
    const q8_graph *graph = &model->graph;
    q8_tensor_list *tensors = &model->tensors;
    tensors->items = q8_alloc(&model->arena, graph->slot_count * sizeof *tensors->items, err);
    Q8_TRY_ALLOC(tensors->items, err);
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

static q8_status list_ports(q8_model *model, const q8_tensor_spec *specs, q8_error *err)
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
    Q8_TRY_ALLOC(inputs->items && outputs->items, err);
    for (size_t i = 0; i < graph->slot_count; i++) {
        if (graph->slots[i].kind == Q8_SLOT_INPUT)
            inputs->items[inputs->count++] = (q8_port){graph->slots[i].name, i, specs[i]};
    }
    for (; outputs->count < graph->outputs.count; outputs->count++) {
        const size_t slot = graph->outputs.slots[outputs->count];
        outputs->items[outputs->count] = (q8_port){graph->slots[slot].name, slot, specs[slot]};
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

static q8_status list_warnings(q8_model *model, const q8_model_parts *parts, q8_error *err)
{
    const char *all[2 * Q8_MAX_WARNINGS];
    memcpy(all, parts->notes->warnings, sizeof parts->notes->warnings);
    memcpy(all + parts->notes->warning_count, parts->doubts->warnings,
           sizeof parts->doubts->warnings);
    const q8_strings sentences = {all, parts->notes->warning_count + parts->doubts->warning_count};
    q8_labels copy;
    Q8_TRY(q8_labels_copy(&model->arena, sentences, &copy, err));
    model->warnings = (q8_strings){copy.items, copy.count};
    return Q8_OK;
}

static q8_status take_text_model(q8_model *model, q8_text_model *text, const q8_tensor_spec *specs,
                                 q8_error *err)
{
    Q8_TRY(q8_text_model_check(text, &model->graph, specs, err));
    if (text->task != Q8_TASK_EMBED && model->labels.count != text->width)
        return q8_fail(err, Q8_ESHAPE, "labels: there are %zu, but the head has %zu outputs",
                       model->labels.count, text->width);
    model->outputs.items[0].spec.shape.dims[0] = Q8_ANY_LENGTH;
    model->text = text;
    return Q8_OK;
}

q8_status q8_model_finish(q8_passes *passes, q8_model *model, const q8_isa *isa,
                          const q8_model_parts *parts, q8_error *err)
{
    const q8_graph *graph = &model->graph;
    Q8_TRY(list_tensors(model, err));
    if (graph->outputs.count) {
        q8_tensor_spec *specs;
        Q8_TRY(q8_graph_check(graph, isa, parts->was_stored, passes, &specs, err));
        if (!parts->was_stored)
            Q8_TRY(q8_classifier_check(graph, specs, parts->labels.count, err));
        Q8_TRY(list_ports(model, specs, err));
        Q8_TRY(q8_labels_copy(&model->arena, parts->labels, &model->labels, err));
        if (parts->text)
            Q8_TRY(take_text_model(model, parts->text, specs, err));
    }
    Q8_TRY(name_lone_matrix(model, err));
    Q8_TRY(list_warnings(model, parts, err));
    Q8_TRY(q8_model_write_texts(model, parts, passes->arena, err));
    return q8_model_set_checksum(passes, model, err);
}
