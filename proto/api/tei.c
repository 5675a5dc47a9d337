/* The routes of Hugging Face's text-embeddings-inference (TEI) that run a model, and its errors. */
#include "proto/api/dialects.h"
#include "proto/api/text_results.h"
#include "proto/json/items.h"

/* ---- /embed ---- */

static q8_status decode_embed(q8_call *call, q8_error *err)
{
    q8_embeddings *self = q8_new_codec_state(call, sizeof *self, err);
    Q8_TRY_ALLOC(self, err);
    self->normalizes = true;
    Q8_TRY(q8_member_flag(&call->body.root, "normalize", &self->normalizes, err));
    return q8_embeddings_decode(call, "inputs", self, err);
}

static q8_status plan_embed_reply(q8_call *call, size_t *bytes, q8_error *err)
{
    (void)err;
    const q8_embeddings *self = call->codec_state;
    const q8_tensor sent = {Q8_FLOAT32, .shape = {2, {call->text_count, self->dimensions}}};
    *bytes = q8_size_add(q8_embeddings_bound(call, self), q8_write_bound(Q8_FORMAT_JSON, &sent));
    return Q8_OK;
}

static q8_status write_embeddings(void *context, q8_error *err)
{
    q8_call *call = context;
    const q8_embeddings *self = call->codec_state;
    q8_json json = q8_json_reply_of(call);
    Q8_TRY(q8_write_json_data(call->passes, json.out, self->rows, false, err));
    return q8_json_finish(&json, err);
}

static q8_status encode_embed(q8_call *call, q8_error *err)
{
    Q8_TRY(q8_embeddings_make(call, call->codec_state, err));
    return q8_passes_then(call->passes, write_embeddings, call, err);
}

const q8_codec q8_codec_tei_embed = {q8_dialect_read, decode_embed, plan_embed_reply, encode_embed,
                                     false};

/* ---- /rerank ---- */

static q8_status decode_rerank(q8_call *call, q8_error *err)
{
    q8_arena *arena = call->passes->arena;
    const q8_value *root = &call->body.root;
    q8_reranking *self = q8_new_codec_state(call, sizeof *self, err);
    Q8_TRY_ALLOC(self, err);
    self->scores = (q8_scores){.ranks_texts = true, .top_n = Q8_MAX_TEXTS};
    Q8_TRY(q8_read_query_text(arena, root, &self->query, err));
    Q8_TRY(q8_read_texts(arena, root, "texts", q8_read_text, &self->documents, err));
    Q8_TRY(q8_member_flag(root, "raw_scores", &self->scores.is_raw, err));
    Q8_TRY(q8_member_flag(root, "return_text", &self->returns_texts, err));
    return q8_bind_texts(call, self->query, self->documents, root, NULL, err);
}

static q8_bytes write_rank(void *context, size_t place, q8_json *json)
{
    const q8_reranking *self = context;
    q8_json_close_to(json, 1);
    const size_t index = q8_reranking_write_place(self, place, "score", json);
    if (!self->returns_texts)
        return (q8_bytes){0};
    q8_json_begin_string(json, "text");
    return self->documents.items[index];
}

static q8_status write_ranks(void *context, q8_error *err)
{
    q8_call *call = context;
    q8_json json = q8_json_reply_of(call);
    q8_json_array(&json, NULL);
    return q8_json_write_items(call->passes, &json, call->text_count, write_rank, call->codec_state,
                               err);
}

static q8_status encode_rerank(q8_call *call, q8_error *err)
{
    q8_reranking *self = call->codec_state;
    Q8_TRY(q8_scores_make(call, &self->scores, err));
    return q8_passes_then(call->passes, write_ranks, call, err);
}

const q8_codec q8_codec_tei_rerank = {q8_dialect_read, decode_rerank, q8_reranking_plan_reply,
                                      encode_rerank, false};

/* ---- /predict ---- */

typedef struct {
    q8_scores scores;
    bool is_batch;
} prediction;

/* A string, or a list of one string or of a pair. */
static q8_status read_sequence(const q8_value *value, q8_bytes *first, q8_bytes *second,
                               q8_error *err)
{
    q8_value list;
    Q8_TRY(q8_list_texts(value, &list, err));
    if (list.count > 2)
        return q8_fail(err, Q8_EINVAL,
                       "a list of strings is one text or one pair, but this has %zu; for a batch, "
                       "put each text in a list of its own, as in [[\"a\"], [\"b\"], [\"c\"]]",
                       list.count);
    if (list.count == 1)
        return q8_read_nonempty_text(&list.items[0], first, err);
    Q8_TRY(q8_read_text(&list.items[0], first, err));
    return q8_read_text(&list.items[1], second, err);
}

static q8_status decode_predict(q8_call *call, q8_error *err)
{
    q8_arena *arena = call->passes->arena;
    const q8_value *root = &call->body.root;
    prediction *self = q8_new_codec_state(call, sizeof *self, err);
    Q8_TRY_ALLOC(self, err);
    self->scores.top_n = call->model->text->width;
    Q8_TRY(q8_member_flag(root, "raw_scores", &self->scores.is_raw, err));

    const q8_value *inputs;
    q8_value list;
    Q8_TRY(q8_member_required(root, "inputs", &inputs, err));
    Q8_TRY_IN(q8_list_texts(inputs, &list, err), err, "inputs");
    self->is_batch = list.items[0].kind == Q8_VALUE_LIST;
    const q8_value *sequences = self->is_batch ? list.items : inputs;
    q8_text_list firsts;
    q8_text_list seconds;
    Q8_TRY(q8_text_list_new(arena, self->is_batch ? list.count : 1, &firsts, err));
    Q8_TRY(q8_text_list_new(arena, firsts.count, &seconds, err));
    for (size_t i = 0; i < firsts.count; i++) {
        if (read_sequence(&sequences[i], &firsts.items[i], &seconds.items[i], err) != Q8_OK)
            return self->is_batch ? q8_fail_in(err, "inputs[%zu]", i) : q8_fail_in(err, "inputs");
    }
    return q8_bind_texts(call, firsts, seconds, root, NULL, err);
}

static q8_status plan_predict_reply(q8_call *call, size_t *bytes, q8_error *err)
{
    (void)err;
    const size_t items = q8_size_mul(call->text_count, call->model->text->width);
    *bytes = q8_scores_bound(call, q8_size_mul(items, call->model->labels.longest));
    return Q8_OK;
}

static q8_bytes write_prediction(void *context, size_t item, q8_json *json)
{
    const q8_call *call = context;
    const prediction *self = call->codec_state;
    const size_t place = item % call->model->text->width;
    const size_t column = (size_t)((const int32_t *)self->scores.order->data)[item];
    q8_json_close_to(json, self->is_batch && place > 0 ? 2 : 1);
    if (self->is_batch && place == 0)
        q8_json_array(json, NULL);
    q8_json_object(json, NULL);
    q8_json_float(json, "score", ((const float *)self->scores.values->data)[item - place + column]);
    q8_json_begin_string(json, "label");
    const char *label = call->model->labels.items[column];
    return (q8_bytes){label, strlen(label)};
}

static q8_status write_predictions(void *context, q8_error *err)
{
    q8_call *call = context;
    q8_json json = q8_json_reply_of(call);
    q8_json_array(&json, NULL);
    return q8_json_write_items(call->passes, &json, call->text_count * call->model->text->width,
                               write_prediction, call, err);
}

static q8_status encode_predict(q8_call *call, q8_error *err)
{
    prediction *self = call->codec_state;
    Q8_TRY(q8_scores_make(call, &self->scores, err));
    return q8_passes_then(call->passes, write_predictions, call, err);
}

const q8_codec q8_codec_tei_predict = {q8_dialect_read, decode_predict, plan_predict_reply,
                                       encode_predict, false};

/* ---- Errors ---- */

unsigned q8_tei_write_error(q8_json *json, q8_refusal refusal)
{
    /* The first match decides. A NULL code matches any. */
    static const struct {
        unsigned status;
        const char *code, *type;
        unsigned tei_status;
    } kinds[] = {
        {400, "missing_argument", "Empty", 400}, {400, "malformed", "Validation", 400},
        {400, "wrong_task", "Backend", 424},     {400, NULL, "Validation", 422},
        {429, NULL, "Overloaded", 429},          {503, NULL, "Unhealthy", 503},
    };
    size_t i = 0;
    while (i < Q8_LENGTH(kinds) && (kinds[i].status != refusal.http_status ||
                                    (kinds[i].code && strcmp(kinds[i].code, refusal.code) != 0)))
        i++;
    const bool is_listed = i < Q8_LENGTH(kinds);
    q8_json_string(json, "error", refusal.message);
    q8_json_string(json, "error_type", is_listed ? kinds[i].type : "Validation");
    return is_listed ? kinds[i].tei_status : refusal.http_status;
}
