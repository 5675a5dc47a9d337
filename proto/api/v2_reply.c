/*
 * An inference reply of the Open Inference Protocol. Its tensors have no parameters, so a scale or
 * a zero point is an output of its own, and is sent whenever the output that it explains is.
 */
#include <string.h>

#include "proto/api/v2.h"
#include "proto/formats/read.h"

typedef struct q8_v2_output {
    const char *name;
    const q8_tensor *tensor; /* one of the call's results */
    size_t part;             /* of those that q8_detach_qparams() makes of it */
    const q8_tensor *owner;  /* the result that this one explains, or NULL */
    q8_v2_classes *classes;  /* or NULL; they are sent in the tensor's place */
    bool is_binary, is_sent;
} output;

typedef struct {
    output *items;
    size_t count;
} output_list;

enum { MAX_PARTS = 3 };

static q8_status detach(q8_arena *arena, q8_named_tensor whole, q8_tensor_list *parts,
                        q8_error *err)
{
    return q8_detach_qparams(arena, (q8_tensor_list){&whole, 1}, parts, err);
}

/* ---- What a call has to offer ---- */

/* The output that `tensor` is a side output of, or NULL. */
static const q8_tensor *owner_of(const q8_call *call, const q8_tensor *tensor)
{
    for (size_t i = 0; i < call->graph.outputs.count; i++) {
        const q8_node *producer = q8_plan_producer(&call->plan, call->graph.outputs.slots[i]);
        for (size_t side_output = 0; producer && side_output < Q8_MAX_SIDE_OUTPUTS; side_output++) {
            if (producer->side_outputs[side_output].tensor == tensor)
                return q8_call_output(call, i);
        }
    }
    return NULL;
}

static q8_status offer_result(const q8_call *call, size_t index, output_list *offers, q8_error *err)
{
    const q8_named_tensor result = call->results.items[index];
    const bool is_side_output = index >= call->graph.outputs.count;
    offers->items[offers->count++] =
        (output){.name = result.name,
                 .tensor = result.tensor,
                 .owner = is_side_output ? owner_of(call, result.tensor) : NULL};
    q8_tensor_list parts = {0};
    if (result.tensor->dtype != Q8_FLOAT32)
        Q8_TRY(detach(call->passes->arena, result, &parts, err));
    for (size_t part = 1; part < parts.count; part++)
        offers->items[offers->count++] = (output){.name = parts.items[part].name,
                                                  .tensor = result.tensor,
                                                  .part = part,
                                                  .owner = result.tensor};
    return Q8_OK;
}

static q8_status offer_labels(const q8_call *call, output_list *offers, q8_error *err)
{
    q8_v2_classes *classes = q8_alloc(call->passes->arena, sizeof *classes, err);
    Q8_TRY_ALLOC(classes, err);
    *classes = (q8_v2_classes){.classes = call->classes};
    offers->items[offers->count++] = (output){.name = "labels", .classes = classes};
    return Q8_OK;
}

static q8_status list_offers(const q8_call *call, output_list *offers, q8_error *err)
{
    const size_t capacity = call->results.count * MAX_PARTS + 1;
    *offers = (output_list){q8_alloc(call->passes->arena, capacity * sizeof(output), err), 0};
    Q8_TRY_ALLOC(offers->items, err);
    for (size_t i = 0; i < call->results.count; i++)
        Q8_TRY(offer_result(call, i, offers, err));
    return call->classes.labels.count ? offer_labels(call, offers, err) : Q8_OK;
}

/* ---- Choosing among them ---- */

static void send(q8_v2_exchange *exchange, output *offer, bool is_binary)
{
    offer->is_sent = true;
    offer->is_binary = is_binary;
    exchange->outputs[exchange->output_count++] = *offer;
}

static q8_status find_offer(output_list offers, const char *name, output **found, q8_error *err)
{
    for (size_t i = 0; i < offers.count; i++) {
        *found = &offers.items[i];
        if (strcmp((*found)->name, name) == 0)
            return (*found)->is_sent ? q8_fail(err, Q8_EINVAL, "'%.100s' is listed twice", name)
                                     : Q8_OK;
    }
    q8_name_list known = {0};
    for (size_t i = 0; i < offers.count; i++)
        q8_name_list_add(&known, offers.items[i].name);
    return q8_fail(err, Q8_EINVAL, "there is none named '%.100s'; the outputs are %s", name,
                   known.text);
}

/* Of the outputs, only the main one is given labels. */
static q8_status classify(const q8_call *call, output *offer, size_t step, q8_error *err)
{
    if (offer->owner || offer->classes || step == Q8_NONE)
        return q8_fail(err, Q8_EINVAL, "'%.100s' holds no scores", offer->name);
    offer->classes = q8_copy(call->passes->arena, &(q8_v2_classes){.has_scores = true},
                             sizeof *offer->classes, err);
    Q8_TRY_ALLOC(offer->classes, err);
    q8_classes *classes = &offer->classes->classes;
    const q8_step *ranking = &call->graph.steps[step];
    Q8_TRY(q8_classes_of(&call->classifier, &call->plan, ranking, classes, err));
    if (q8_step_slot(ranking, "input") != q8_graph_main_output(&call->graph))
        classes->labels = (q8_labels){0};
    if (call->classifier.shortlist && classes->labels.count && !classes->ranks_shortlist)
        return q8_fail(err, Q8_EINVAL, "the columns of this output are not those of `indices`");
    return Q8_OK;
}

static q8_status grant(q8_call *call, output_list offers, const q8_v2_requested *wanted,
                       q8_error *err)
{
    output *offer = NULL;
    Q8_TRY(find_offer(offers, wanted->name, &offer, err));
    if (wanted->classes && classify(call, offer, wanted->ranking, err) != Q8_OK)
        return q8_fail_in(err, "classification");
    send(call->codec_state, offer, wanted->is_binary);
    return Q8_OK;
}

static void send_explanations(q8_v2_exchange *exchange, output_list offers, const output *sent)
{
    for (size_t i = 0; !sent->classes && !sent->owner && i < offers.count; i++) {
        if (offers.items[i].owner == sent->tensor && !offers.items[i].is_sent)
            send(exchange, &offers.items[i], sent->is_binary);
    }
}

static size_t output_bound(const output *sent)
{
    if (sent->classes)
        return q8_v2_classes_bound(sent->classes);
    const q8_format format = sent->is_binary ? Q8_FORMAT_RAW : Q8_FORMAT_JSON;
    return sent->part ? 0 : q8_write_bound(format, sent->tensor); /* that covers its parts */
}

q8_status q8_v2_plan_reply(q8_call *call, size_t *bytes, q8_error *err)
{
    q8_v2_exchange *exchange = call->codec_state;
    output_list offers;
    Q8_TRY(list_offers(call, &offers, err));
    exchange->outputs = q8_alloc(call->passes->arena, offers.count * sizeof(output), err);
    Q8_TRY_ALLOC(exchange->outputs, err);
    for (size_t i = 0; exchange->requested_count == 0 && i < offers.count; i++)
        send(exchange, &offers.items[i], exchange->is_binary);
    for (size_t i = 0; i < exchange->requested_count; i++) {
        Q8_TRY_IN(grant(call, offers, &exchange->requested[i], err), err, "outputs[%zu]", i);
    }
    for (size_t i = 0; i < exchange->requested_count; i++)
        send_explanations(exchange, offers, &exchange->outputs[i]);
    *bytes = 0;
    for (size_t i = 0; i < exchange->output_count; i++)
        *bytes = q8_size_add(*bytes, output_bound(&exchange->outputs[i]));
    return Q8_OK;
}

/* ---- Writing them ---- */

/* Triton's C++ client needs flat data, and takes any `parameters` to mean a binary output. */
static q8_status write_entry(q8_passes *passes, q8_json *json, const output *sent, q8_error *err)
{
    const q8_v2_classes *classes = sent->classes;
    const q8_tensor *tensor = classes ? classes->classes.indices : sent->tensor;
    q8_json_object(json, NULL);
    q8_json_string(json, "name", sent->name);
    q8_json_string(json, "datatype", classes ? "BYTES" : q8_v2_datatype(tensor->dtype));
    q8_json_shape(json, "shape", &tensor->shape, 0);
    if (sent->is_binary) {
        const size_t size = classes ? q8_output_size(&classes->data) : q8_tensor_bytes(tensor);
        q8_json_object(json, "parameters");
        q8_json_integer(json, "binary_data_size", (int64_t)size);
        q8_json_close(json);
    } else if (classes) {
        q8_json_array(json, "data");
        q8_output_append(json->out, &classes->data);
        q8_json_close(json);
    } else {
        Q8_TRY(q8_write_json_data(passes, q8_json_item(json, "data"), tensor, true, err));
    }
    q8_json_close(json);
    return Q8_OK;
}

/* The length of the JSON is known only once its passes have run. */
static q8_status write_binary(void *context, q8_error *err)
{
    q8_call *call = context;
    const q8_v2_exchange *exchange = call->codec_state;
    q8_output *out = &call->reply->body;
    call->reply->content_type = "application/octet-stream";
    Q8_TRY(q8_reply_header(call->reply, Q8_INFERENCE_HEADER_LENGTH,
                           q8_sprintf(call->passes->arena, err, "%zu", q8_output_size(out)), err));
    for (size_t i = 0; i < exchange->output_count; i++) {
        const output *sent = &exchange->outputs[i];
        if (sent->is_binary && sent->classes)
            q8_output_append(out, &sent->classes->data);
        else if (sent->is_binary)
            Q8_TRY(q8_write_raw(call->passes, out, sent->tensor, err));
    }
    return q8_output_status(out, err);
}

static q8_status write_json(void *context, q8_error *err)
{
    q8_call *call = context;
    const q8_v2_exchange *exchange = call->codec_state;
    q8_output *out = &call->reply->body;
    call->reply->content_type = "application/json";
    q8_json json = {.out = out, .is_compact = true};
    q8_json_object(&json, NULL);
    q8_json_string(&json, "model_name", call->model->name);
    q8_v2_write_version(&json, "model_version", call->model->version);
    if (exchange->id)
        q8_json_string(&json, "id", exchange->id);
    q8_json_array(&json, "outputs");
    bool has_binary = false;
    for (size_t i = 0; i < exchange->output_count; i++) {
        Q8_TRY(write_entry(call->passes, &json, &exchange->outputs[i], err));
        has_binary |= exchange->outputs[i].is_binary;
    }
    if (!has_binary)
        return q8_json_finish(&json, err);
    q8_json_close(&json);
    q8_json_close(&json);
    return q8_passes_then(call->passes, write_binary, call, err);
}

q8_status q8_v2_encode(q8_call *call, q8_error *err)
{
    const q8_v2_exchange *exchange = call->codec_state;
    for (size_t i = 0; i < exchange->output_count; i++) {
        output *sent = &exchange->outputs[i];
        if (sent->classes) {
            sent->classes->is_binary = sent->is_binary;
            Q8_TRY(q8_v2_classes_write(call->passes, sent->classes, err));
        } else if (sent->part) { /* when the reply was planned, the parts had no data yet */
            q8_tensor_list parts;
            Q8_TRY(detach(call->passes->arena, (q8_named_tensor){"", sent->tensor}, &parts, err));
            sent->tensor = parts.items[sent->part].tensor;
        }
    }
    return q8_passes_then(call->passes, write_json, call, err);
}
