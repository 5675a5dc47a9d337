#include "proto/call/call.h"

#include <assert.h>
#include <string.h>

#include "proto/call/texts.h"
#include "proto/formats/read.h"

struct q8_held_model {
    q8_model *model;
    struct q8_held_model *next;
};

q8_status q8_reply_hold(q8_reply *reply, q8_model *model, q8_error *err)
{
    struct q8_held_model *held = q8_alloc(reply->body.arena, sizeof *held, err);
    Q8_TRY_ALLOC(held, err);
    *held = (struct q8_held_model){q8_model_retain(model), reply->held_models};
    reply->held_models = held;
    return Q8_OK;
}

void q8_reply_release(q8_reply *reply)
{
    for (; reply->held_models; reply->held_models = reply->held_models->next)
        q8_model_release(reply->held_models->model);
}

q8_status q8_reply_header(q8_reply *reply, const char *name, const char *value, q8_error *err)
{
    assert(reply->header_count < Q8_MAX_REPLY_HEADERS);
    Q8_TRY_ALLOC(value, err);
    reply->headers[reply->header_count++] = (q8_metadata){name, value};
    return Q8_OK;
}

/* A call sees one version of a model, however often it names it. */
static q8_status hold_model(q8_call *call, const char *name, const q8_model **model, q8_error *err)
{
    for (struct q8_held_model *held = call->reply->held_models; held; held = held->next) {
        *model = held->model;
        if (strcmp(held->model->name, name) == 0)
            return Q8_OK;
    }
    q8_model *found = call->runtime->find_model(call->runtime->context, name);
    if (!found)
        return q8_fail(err, Q8_ENOTFOUND, "there is no model '%.140s'", name);
    const q8_status status = q8_reply_hold(call->reply, found, err);
    q8_model_release(found);
    *model = found;
    return status;
}

q8_status q8_call_find_tensor(void *context, const char *name, const q8_tensor **out, q8_error *err)
{
    q8_call *call = context;
    const char *slash = strchr(name, '/');
    const char *model_name = q8_copy(call->passes->arena, name, (size_t)(slash - name), err);
    const q8_model *model = NULL;
    Q8_TRY_ALLOC(model_name, err);
    Q8_TRY(hold_model(call, model_name, &model, err));
    const size_t index = q8_names_get(&model->tensor_names, slash + 1);
    if (index == Q8_NONE) {
        q8_name_list known = {0};
        for (size_t i = 0; i < model->tensors.count; i++)
            q8_name_list_add(&known, model->tensors.items[i].name);
        return q8_fail(err, Q8_ENOTFOUND, "model '%s' has no tensor '%.80s'; it has %s",
                       model->name, slash + 1, known.length ? known.text : "none");
    }
    *out = model->tensors.items[index].tensor;
    return Q8_OK;
}

/* Side outputs keep their plain names beside the main output, and are OUTPUT.NAME beside others. */
static q8_status add_side_outputs(q8_call *call, size_t slot, q8_error *err)
{
    const q8_node *producer = q8_plan_producer(&call->plan, slot);
    q8_tensor_list *results = &call->results;
    for (size_t i = 0; producer && i < Q8_MAX_SIDE_OUTPUTS; i++) {
        q8_named_tensor side_output = producer->side_outputs[i];
        if (!side_output.tensor)
            continue;
        bool is_plain = slot == q8_graph_main_output(&call->graph);
        for (size_t other = 0; is_plain && other < results->count; other++)
            is_plain = strcmp(results->items[other].name, side_output.name) != 0;
        if (!is_plain)
            side_output.name = q8_sprintf(call->passes->arena, err, "%s.%s",
                                          call->graph.slots[slot].name, side_output.name);
        Q8_TRY_ALLOC(side_output.name, err);
        results->items[results->count++] = side_output;
    }
    return Q8_OK;
}

static q8_status list_results(q8_call *call, q8_error *err)
{
    const q8_graph *graph = &call->graph;
    const q8_slot_list *outputs = &graph->outputs;
    const size_t own_steps = graph->step_count - call->reply_steps;
    const q8_step *last = own_steps ? &graph->steps[own_steps - 1] : NULL;
    call->results.items =
        q8_alloc(call->passes->arena,
                 outputs->count * (1 + Q8_MAX_SIDE_OUTPUTS) * sizeof(q8_named_tensor), err);
    Q8_TRY_ALLOC(call->results.items, err);
    call->results.count = outputs->count;
    for (size_t i = 0; i < outputs->count; i++) {
        const size_t slot = outputs->slots[i];
        call->results.items[i] =
            (q8_named_tensor){graph->slots[slot].name, call->plan.values[slot]};
        if (q8_step_is(last, Q8_ROLE_RANKING) && slot == last->results[1])
            Q8_TRY(q8_classes_of(&call->classifier, &call->plan, last, &call->classes, err));
    }
    for (size_t i = 0; i < outputs->count; i++)
        Q8_TRY(add_side_outputs(call, outputs->slots[i], err));
    return Q8_OK;
}

static q8_status read_stage(void *context, q8_error *err)
{
    q8_call *call = context;
    return call->codec->read(call, err);
}

static q8_status decode_stage(void *context, q8_error *err)
{
    q8_call *call = context;
    const q8_value *root = &call->body.root;
    if (call->codec->decode(call, err) == Q8_OK)
        return Q8_OK;
    const bool is_misshapen = err->status == Q8_EUNKNOWN || root->kind != Q8_VALUE_OBJECT;
    return is_misshapen && call->codec->explains_bodies ? q8_value_explain(root, err)
                                                        : q8_failure(err);
}

/* The tensors that came with the request. Those of stored models are already paid for. */
static size_t received_bytes(const q8_call *call)
{
    size_t bytes = 0;
    for (size_t i = 0; i < call->graph.slot_count; i++) {
        const q8_slot *slot = &call->graph.slots[i];
        const bool is_stored = call->model || (slot->tensor && slot->tensor->packed);
        if (slot->kind == Q8_SLOT_INPUT || (slot->tensor && !is_stored))
            bytes = q8_size_add(bytes, q8_tensor_bytes(call->plan.values[i]));
    }
    return bytes;
}

static bool points_into(const void *pointer, q8_bytes bytes)
{
    return (uintptr_t)pointer - (uintptr_t)bytes.data <= bytes.size;
}

/*
 * Readers use data where it lies whenever they can, so only the tensors know if the body is needed.
 */
static void drop_body_if_unused(const q8_call *call)
{
    const q8_bytes body = call->message.body;
    for (size_t i = 0; i < call->graph.slot_count; i++) {
        const q8_slot *slot = &call->graph.slots[i];
        const q8_tensor *tensor = slot->kind == Q8_SLOT_INPUT ? call->inputs[i] : slot->tensor;
        if (tensor &&
            (points_into(tensor->data, body) || points_into(tensor->qparams.scale, body) ||
             points_into(tensor->qparams.zero_point, body)))
            return;
    }
    q8_drop(call->passes->arena, body.data);
}

static q8_status plan_stage(void *context, q8_error *err)
{
    q8_call *call = context;
    q8_arena *arena = call->passes->arena;
    const q8_engine *engine = &call->runtime->engine;
    drop_body_if_unused(call);
    Q8_TRY(q8_classifier_retain(&call->classifier, &call->graph, err));
    Q8_TRY(q8_plan_make(arena, engine, &call->graph, call->inputs, 1, &call->plan, err));
    Q8_TRY(list_results(call, err));
    size_t reply_bytes = 0;
    Q8_TRY(call->codec->plan_reply(call, &reply_bytes, err));
    return q8_plan_check_limits(&call->plan, engine, q8_size_add(received_bytes(call), reply_bytes),
                                err);
}

static q8_status run_stage(void *context, q8_error *err)
{
    q8_call *call = context;
    q8_arena *arena = call->passes->arena;
    if (call->text_count && !call->was_merged)
        Q8_TRY(q8_run_text_model(call->passes, &call, 1, err));
    if (call->was_merged && !call->text_count)
        return Q8_OK;
    return q8_plan_start(&call->plan, call->passes, (q8_output_arenas){arena, arena}, err);
}

static q8_status encode_stage(void *context, q8_error *err)
{
    q8_call *call = context;
    Q8_TRY(call->codec->encode(call, err));
    return q8_output_status(&call->reply->body, err);
}

static q8_status finish_stage(void *context, q8_error *err)
{
    q8_call *call = context;
    Q8_TRY(q8_classifier_restore_indices(&call->classifier, &call->plan, call->passes, err));
    return q8_passes_then(call->passes, encode_stage, call, err);
}

q8_status q8_call_begin(q8_call *call, q8_error *err)
{
    static q8_stage_fn *const stages[] = {read_stage, decode_stage, plan_stage, run_stage};
    for (size_t i = 0; i < Q8_LENGTH(stages); i++)
        Q8_TRY(q8_passes_then(call->passes, stages[i], call, err));
    call->run_stage = call->passes->last_added;
    return q8_passes_then(call->passes, finish_stage, call, err);
}
