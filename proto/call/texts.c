/*
 * The model's steps run apart from the call's own graph, which only takes their output and may rank
 * it. So calls of one text model can share a run, whatever each does with its rows afterwards.
 */
#include "proto/call/texts.h"

#include <string.h>

#include "proto/model/steps.h"

typedef struct {
    q8_call *call;
    q8_text_request request;
    q8_tokenize_options options;
    q8_text prompt; /* as a text of its own */
    q8_tokens prompt_tokens;
} binding;

q8_status q8_check_text_count(size_t count, q8_error *err)
{
    if (count <= Q8_MAX_TEXTS)
        return Q8_OK;
    return q8_fail(err, Q8_ETOOLARGE, "there are %zu texts; the limit is %d for each request",
                   count, Q8_MAX_TEXTS);
}

static q8_status read_top_k(q8_call *call, const q8_value *options, const q8_tensor **top_k,
                            q8_error *err)
{
    for (size_t i = 0; options && i < options->count; i++) {
        const q8_value *option = &options->items[i];
        if (strcmp(option->key, "top_k") != 0)
            return q8_fail(err, Q8_EINVAL, "%s: does not apply to the text model '%s'; top_k does",
                           option->key, call->model->name);
        Q8_TRY(q8_read_tensor(call->passes, option, (q8_tensor_reading){.bare_dtype = Q8_INT32},
                              option->key, top_k, err));
    }
    return Q8_OK;
}

static q8_status make_graph(q8_call *call, const q8_value *options, q8_error *err)
{
    q8_arena *arena = call->passes->arena;
    q8_tensor rows = {Q8_FLOAT32, .shape = {2, {call->text_count, call->model->text->width}}};
    rows.data = q8_alloc(arena, q8_tensor_bytes(&rows), err);
    call->inputs = rows.data ? q8_alloc(arena, sizeof(void *), err) : NULL;
    Q8_TRY_ALLOC(call->inputs, err);
    call->inputs[0] = q8_copy(arena, &rows, sizeof rows, err);
    Q8_TRY_ALLOC(call->inputs[0], err);

    q8_graph *graph = &call->graph;
    size_t slot;
    const q8_tensor *top_k = NULL;
    *graph = (q8_graph){.arena = arena};
    Q8_TRY(q8_graph_add_slot(graph, (q8_slot){"output", .kind = Q8_SLOT_INPUT}, &slot, err));
    Q8_TRY(q8_graph_list_slot(graph, &graph->outputs, slot, err));
    call->classifier = (q8_classifier){.labels = call->model->labels, .scores = slot};
    Q8_TRY(read_top_k(call, options, &top_k, err));
    return q8_classifier_select(&call->classifier, graph, NULL, top_k, err);
}

/* The prompt's own tokens, and any special ones before them. */
static size_t prompt_length(const binding *b)
{
    const q8_tokens *tokens = &b->prompt_tokens;
    const size_t count = tokens->offsets ? (size_t)tokens->offsets[1] : 0;
    const bool ends_with_special =
        count && q8_tokenizer_special_name(b->call->model->text->tokenizer, tokens->ids[count - 1]);
    return count - ends_with_special;
}

static q8_status finish_binding(void *context, q8_error *err)
{
    const binding *b = context;
    q8_call *call = b->call;
    const q8_tokens *tokens = &call->tokens;
    if (tokens->cut_count && b->request.refuses_long)
        return q8_fail(err, Q8_ETOOLONG,
                       "text %zu has more than %zu tokens, the limit of model '%s'; shorten it, or "
                       "leave \"truncate\" true",
                       tokens->first_cut, b->options.max_tokens, call->model->name);
    call->token_count = (size_t)tokens->offsets[call->text_count];
    call->prompt_length = prompt_length(b);
    if (tokens->cut_count)
        Q8_TRY(q8_reply_header(call->reply, "X-Truncated-Inputs",
                               q8_sprintf(call->passes->arena, err, "%zu", tokens->cut_count),
                               err));
    return Q8_OK;
}

q8_status q8_call_bind_texts(q8_call *call, const q8_text_request *request, q8_error *err)
{
    const q8_text_model *model = call->model->text;
    if (request->count == 0)
        return q8_fail(err, Q8_EINVAL, "there are no texts");
    Q8_TRY(q8_check_text_count(request->count, err));
    binding *b = q8_alloc(call->passes->arena, sizeof *b, err);
    Q8_TRY_ALLOC(b, err);
    *b = (binding){call, *request, .options = q8_text_model_options(model)};
    b->options.cuts_left = request->cuts_left;
    Q8_TRY(q8_text_model_prompt(model, request->prompt_name, &b->prompt.first, err));
    call->text_count = request->count;
    Q8_TRY(make_graph(call, request->options, err));

    if (b->prompt.first.size && model->input_slots[Q8_INPUT_SKIP] != Q8_NONE)
        Q8_TRY(q8_tokenize(call->passes, model->tokenizer, &b->prompt, 1, &b->options,
                           &b->prompt_tokens, err));
    q8_tokenize_options *options = q8_copy(call->passes->arena, &b->options, sizeof *options, err);
    Q8_TRY_ALLOC(options, err);
    options->prompt = b->prompt.first;
    Q8_TRY(q8_tokenize(call->passes, model->tokenizer, request->texts, request->count, options,
                       &call->tokens, err));
    return q8_passes_then(call->passes, finish_binding, b, err);
}
