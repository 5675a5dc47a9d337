/* /v1/rerank and /v2/rerank, as the clients of Cohere and Jina use them, and their errors. */
#include "proto/api/dialects.h"
#include "proto/api/text_results.h"
#include "proto/json/items.h"

static q8_status read_document(const q8_value *value, q8_bytes *text, q8_error *err)
{
    if (value->kind == Q8_VALUE_OBJECT)
        Q8_TRY(q8_member_required(value, "text", &value, err));
    return q8_read_text(value, text, err);
}

/* To ignore other fields would be to rank by something that was not asked for. */
static q8_status check_rank_fields(const q8_value *root, q8_error *err)
{
    const q8_value *fields = q8_member_given(root, "rank_fields");
    if (!fields ||
        (fields->kind == Q8_VALUE_LIST && fields->count == 1 &&
         fields->items[0].kind == Q8_VALUE_STRING && strcmp(fields->items[0].string, "text") == 0))
        return Q8_OK;
    return q8_fail(err, Q8_EINVAL,
                   "rank_fields: only [\"text\"] is supported; join the fields into one text");
}

/* ---- max_tokens_per_doc: a document ends where the last token that it may have does ---- */

typedef struct {
    q8_call *call;
    q8_tokenize_options options;
    q8_tokens tokens;
} shortening;

static q8_status bind_shortened(void *context, q8_error *err)
{
    const shortening *self = context;
    q8_call *call = self->call;
    const q8_reranking *reranking = call->codec_state;
    q8_text_list shortened;
    Q8_TRY(q8_text_list_new(call->passes->arena, reranking->documents.count, &shortened, err));
    for (size_t i = 0; i < shortened.count; i++) {
        const int32_t *offsets = &self->tokens.offsets[i];
        shortened.items[i] = reranking->documents.items[i];
        if ((size_t)(offsets[1] - offsets[0]) == self->options.max_tokens)
            shortened.items[i].size = self->tokens.spans[offsets[1] - 1].stop;
    }
    return q8_bind_texts(call, reranking->query, shortened, &call->body.root, NULL, err);
}

static q8_status shorten_documents(q8_call *call, size_t max_tokens, q8_error *err)
{
    const q8_reranking *reranking = call->codec_state;
    shortening *self = q8_alloc(call->passes->arena, sizeof *self, err);
    Q8_TRY_ALLOC(self, err);
    *self = (shortening){call, .options = {.max_tokens = max_tokens, .omits_specials = true}};
    Q8_TRY(q8_find_token_spans(call, reranking->documents, &self->options, &self->tokens, err));
    return q8_passes_then(call->passes, bind_shortened, self, err);
}

/* ---- The codec ---- */

static q8_status decode(q8_call *call, q8_error *err)
{
    q8_arena *arena = call->passes->arena;
    const q8_value *root = &call->body.root;
    q8_reranking *self = q8_new_codec_state(call, sizeof *self, err);
    Q8_TRY_ALLOC(self, err);
    self->scores = (q8_scores){.ranks_texts = true, .top_n = Q8_MAX_TEXTS};
    size_t max_tokens = SIZE_MAX;
    Q8_TRY(q8_read_query_text(arena, root, &self->query, err));
    Q8_TRY(check_rank_fields(root, err));
    Q8_TRY(q8_read_texts(arena, root, "documents", read_document, &self->documents, err));
    Q8_TRY(q8_member_count(root, "top_n", 1, PTRDIFF_MAX, &self->scores.top_n, err));
    Q8_TRY(q8_member_flag(root, "return_documents", &self->returns_texts, err));
    Q8_TRY(q8_member_count(root, "max_tokens_per_doc", 1, PTRDIFF_MAX, &max_tokens, err));
    if (max_tokens < call->model->text->max_tokens)
        return shorten_documents(call, max_tokens, err);
    return q8_bind_texts(call, self->query, self->documents, root, NULL, err);
}

static q8_bytes write_result(void *context, size_t place, q8_json *json)
{
    const q8_reranking *self = context;
    q8_json_close_to(json, 2);
    const size_t index = q8_reranking_write_place(self, place, "relevance_score", json);
    if (!self->returns_texts)
        return (q8_bytes){0};
    q8_json_object(json, "document");
    q8_json_begin_string(json, "text");
    return self->documents.items[index];
}

static q8_status write_reply(void *context, q8_error *err)
{
    q8_call *call = context;
    q8_reranking *self = call->codec_state;
    q8_json json = q8_json_reply_of(call);
    q8_json_object(&json, NULL);
    q8_json_string(&json, "model", call->model->name);
    q8_json_string(&json, "object", "list");
    q8_json_object(&json, "usage");
    q8_json_integer(&json, "total_tokens", (int64_t)call->token_count);
    q8_json_close(&json);
    q8_json_array(&json, "results");
    return q8_json_write_items(call->passes, &json, q8_tensor_count(self->scores.order),
                               write_result, self, err);
}

static q8_status encode(q8_call *call, q8_error *err)
{
    q8_reranking *self = call->codec_state;
    Q8_TRY(q8_scores_make(call, &self->scores, err));
    return q8_passes_then(call->passes, write_reply, call, err);
}

const q8_codec q8_codec_cohere_rerank = {q8_dialect_read, decode, q8_reranking_plan_reply, encode,
                                         false};

/* Cohere's clients read the first, and Jina's the second. */
unsigned q8_cohere_write_error(q8_json *json, q8_refusal refusal)
{
    q8_json_string(json, "message", refusal.message);
    q8_json_string(json, "detail", refusal.message);
    return refusal.http_status;
}
