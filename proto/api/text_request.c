#include "proto/api/text_request.h"

#include "proto/api/dialects.h"
#include "proto/json/numbers.h"

/* Room for documents that are objects with many members. A longer body is not read to its end. */
enum { MAX_VALUES = 32 * Q8_MAX_TEXTS };

const char *const q8_text_setting_names[] = {"truncate", "truncation_direction", "prompt_name"};

/* ---- The body ---- */

q8_status q8_read_text_body(q8_call *call, q8_bytes json, q8_error *err)
{
    if (q8_sniff(json.data, json.size, json.size) != Q8_FORMAT_JSON)
        return q8_fail(err, Q8_EFORMAT,
                       "the body is a tensor file, but a text model takes strings in JSON");
    call->body.format = Q8_FORMAT_JSON;
    return q8_read_json_with_texts(call->passes, json, MAX_VALUES, &call->body.root, err);
}

static q8_status check_root(void *context, q8_error *err)
{
    const q8_call *call = context;
    Q8_TRY_IN(q8_check_kind(&call->body.root, Q8_VALUE_OBJECT, err), err, "the body");
    return Q8_OK;
}

q8_status q8_dialect_read(q8_call *call, q8_error *err)
{
    if (call->body.root.kind == Q8_VALUE_OBJECT)
        return Q8_OK;
    Q8_TRY(q8_read_text_body(call, call->message.body, err));
    return q8_passes_then(call->passes, check_root, call, err);
}

/* ---- Texts ---- */

static bool is_string(const q8_value *value)
{
    return value->kind == Q8_VALUE_STRING || value->kind == Q8_VALUE_STRING_WITH_NUL;
}

static bool is_array_of_numbers(const q8_value *value)
{
    return value->kind == Q8_VALUE_NUMBERS && value->numbers->rank > 0;
}

/* In a query string, a text may look like a number or a flag. */
static bool is_query_text(const q8_value *value)
{
    return value->query_text && *value->query_text != '[';
}

static q8_status refuse(const q8_value *value, const char *expected, q8_error *err)
{
    if (!is_array_of_numbers(value) ||
        value->numbers->dims[value->numbers->is_ragged ? 0 : value->numbers->rank - 1] == 0)
        return q8_fail(err, Q8_ETYPE, "expected %s, not %s", expected, q8_value_describe(value));
    return q8_fail(err, Q8_ETYPE,
                   "expected %s, not numbers: the model takes text, since token ids may come from "
                   "another vocabulary; in LangChain, set check_embedding_ctx_length=False",
                   expected);
}

q8_status q8_read_text(const q8_value *value, q8_bytes *text, q8_error *err)
{
    if (is_query_text(value))
        *text = (q8_bytes){value->query_text, strlen(value->query_text)};
    else if (is_string(value))
        *text = (q8_bytes){value->string, value->length ? value->length : strlen(value->string)};
    else
        return refuse(value, "a string", err);
    return Q8_OK;
}

q8_status q8_read_nonempty_text(const q8_value *value, q8_bytes *text, q8_error *err)
{
    Q8_TRY(q8_read_text(value, text, err));
    return text->size ? Q8_OK : q8_fail(err, Q8_EMISSING, "the text is empty");
}

q8_status q8_list_texts(const q8_value *value, q8_value *list, q8_error *err)
{
    _Static_assert((int)Q8_LONG_LIST > (int)Q8_MAX_TEXTS, "STRINGS are always too many");
    *list = (q8_value){.kind = Q8_VALUE_LIST, .items = (q8_value *)value, .count = 1};
    if (is_string(value) || is_query_text(value))
        return Q8_OK;
    if (value->kind == Q8_VALUE_STRINGS)
        return q8_check_text_count(value->strings->count, err);
    const bool is_empty = value->kind == Q8_VALUE_LIST
                              ? value->count == 0
                              : is_array_of_numbers(value) && value->numbers->dims[0] == 0;
    if (is_empty)
        return q8_fail(err, Q8_EMISSING, "the list is empty; expected at least one text");
    if (value->kind != Q8_VALUE_LIST)
        return refuse(value, "a string or a list of strings", err);
    *list = *value;
    return q8_check_text_count(list->count, err);
}

q8_status q8_text_list_new(q8_arena *arena, size_t count, q8_text_list *out, q8_error *err)
{
    *out = (q8_text_list){q8_alloc_zeroed(arena, count, sizeof(q8_bytes), err), count};
    return out->items ? Q8_OK : q8_failure(err);
}

q8_status q8_read_texts(q8_arena *arena, const q8_value *object, const char *key,
                        q8_text_reader *read_item, q8_text_list *out, q8_error *err)
{
    const q8_value *member;
    q8_value list;
    Q8_TRY(q8_member_required(object, key, &member, err));
    Q8_TRY_IN(q8_list_texts(member, &list, err), err, "%s", key);
    Q8_TRY(q8_text_list_new(arena, list.count, out, err));
    for (size_t i = 0; i < list.count; i++) {
        if (read_item(&list.items[i], &out->items[i], err) != Q8_OK)
            return list.items == member ? q8_fail_in(err, "%s", key)
                                        : q8_fail_in(err, "%s[%zu]", key, i);
    }
    return Q8_OK;
}

q8_status q8_read_query_text(q8_arena *arena, const q8_value *object, q8_text_list *out,
                             q8_error *err)
{
    const q8_value *query;
    Q8_TRY(q8_member_required(object, "query", &query, err));
    Q8_TRY(q8_text_list_new(arena, 1, out, err));
    Q8_TRY_IN(q8_read_nonempty_text(query, out->items, err), err, "query");
    return Q8_OK;
}

/* ---- Binding them ---- */

static q8_status read_settings(const q8_value *settings, q8_text_request *request, q8_error *err)
{
    static const q8_word directions[] = {
        {"right", false}, {"left", true}, {"Right", false}, {"Left", true}, {0}};
    bool truncates = true;
    int cuts_left = request->cuts_left;
    Q8_TRY(q8_member_flag(settings, "truncate", &truncates, err));
    Q8_TRY(q8_member_word(settings, "truncation_direction", directions, &cuts_left, err));
    if (q8_member_given(settings, "prompt_name"))
        Q8_TRY(q8_member_string(settings, "prompt_name", &request->prompt_name, err));
    request->refuses_long = !truncates;
    request->cuts_left = cuts_left;
    return Q8_OK;
}

q8_status q8_bind_texts(q8_call *call, q8_text_list firsts, q8_text_list seconds,
                        const q8_value *settings, const q8_value *options, q8_error *err)
{
    q8_arena *arena = call->passes->arena;
    const size_t count = q8_max(firsts.count, seconds.count);
    q8_text *texts = q8_alloc_zeroed(arena, count, sizeof *texts, err);
    q8_text_request *request = texts ? q8_alloc(arena, sizeof *request, err) : NULL;
    Q8_TRY_ALLOC(request, err);
    for (size_t i = 0; i < count; i++) {
        texts[i].first = firsts.items[firsts.count == 1 ? 0 : i];
        if (seconds.count)
            texts[i].second = seconds.items[i];
    }
    *request = (q8_text_request){.texts = texts,
                                 .count = count,
                                 .cuts_left = call->model->text->cuts_left,
                                 .options = options};
    Q8_TRY(read_settings(settings, request, err));
    return q8_call_bind_texts(call, request, err);
}

static q8_status check_argument(const q8_model *model, const char *key, q8_error *err)
{
    bool is_known =
        strcmp(key, "input") == 0 || strcmp(key, "pair") == 0 || strcmp(key, "top_k") == 0;
    for (size_t i = 0; i < Q8_TEXT_SETTINGS; i++)
        is_known |= strcmp(key, q8_text_setting_names[i]) == 0;
    if (is_known)
        return Q8_OK;
    q8_name_list known = {0};
    for (size_t i = 0; i < Q8_TEXT_SETTINGS; i++)
        q8_name_list_add(&known, q8_text_setting_names[i]);
    return q8_fail(err, Q8_EUNKNOWN,
                   "unknown argument '%.100s'; model '%s' takes texts as input and pair, with %s "
                   "and top_k",
                   key, model->name, known.text);
}

static q8_status read_pairs(q8_call *call, const q8_value *arguments, size_t first_count,
                            q8_text_list *seconds, q8_error *err)
{
    if (call->model->text->task == Q8_TASK_EMBED)
        return q8_fail(err, Q8_EINVAL, "pair: model '%s' embeds single texts", call->model->name);
    Q8_TRY(q8_read_texts(call->passes->arena, arguments, "pair", q8_read_text, seconds, err));
    if (first_count == 1 || first_count == seconds->count)
        return Q8_OK;
    return q8_fail(err, Q8_ESHAPE,
                   "input has %zu texts and pair has %zu; expected as many of each, or one input",
                   first_count, seconds->count);
}

q8_status q8_bind_text_arguments(q8_call *call, const q8_value *arguments, q8_error *err)
{
    q8_arena *arena = call->passes->arena;
    for (size_t i = 0; i < arguments->count; i++)
        Q8_TRY(check_argument(call->model, arguments->items[i].key, err));
    const q8_value *top_k = q8_member_given(arguments, "top_k");
    q8_value *options = q8_alloc(arena, sizeof *options, err);
    Q8_TRY_ALLOC(options, err);
    Q8_TRY(q8_fields_new(arena, 1, options, err));
    if (top_k)
        q8_fields_put(options, "top_k", top_k);
    q8_text_list firsts;
    q8_text_list seconds = {0};
    Q8_TRY(q8_read_texts(arena, arguments, "input", q8_read_text, &firsts, err));
    if (q8_member_given(arguments, "pair"))
        Q8_TRY(read_pairs(call, arguments, firsts.count, &seconds, err));
    return q8_bind_texts(call, firsts, seconds, arguments, options, err);
}

q8_status q8_find_token_spans(q8_call *call, q8_text_list list, q8_tokenize_options *options,
                              q8_tokens *tokens, q8_error *err)
{
    const q8_text_model *model = call->model->text;
    q8_text *texts = q8_alloc_zeroed(call->passes->arena, list.count, sizeof *texts, err);
    Q8_TRY_ALLOC(texts, err);
    for (size_t i = 0; i < list.count; i++)
        texts[i].first = list.items[i];
    const q8_tokenize_options own = q8_text_model_options(model);
    options->lowercases = own.lowercases;
    options->drops_unknown = own.drops_unknown;
    options->omits_specials |= own.omits_specials;
    options->wants_spans = true;
    return q8_tokenize(call->passes, model->tokenizer, texts, list.count, options, tokens, err);
}
