/*
 * What the dialects make of a text model's output. It is done after the run and by the operators,
 * so calls of all dialects can be merged, and the bytes are the same on every CPU.
 */
#pragma once

#include "proto/api/text_request.h"

/** Set the first part and zero the rest. */
typedef struct {
    size_t dimensions; /* how many of the first values are kept */
    bool normalizes;

    const q8_tensor *rows; /* [texts, dimensions] */
} q8_embeddings;

/** Reads "dimensions" and the texts under `key` from the body, and binds the call. */
q8_status q8_embeddings_decode(q8_call *call, const char *key, q8_embeddings *embeddings,
                               q8_error *err);

/** At least the memory that q8_embeddings_make() takes. */
size_t q8_embeddings_bound(const q8_call *call, const q8_embeddings *embeddings);

/** Once the call has run: adds the passes that fill in `rows`. */
q8_status q8_embeddings_make(q8_call *call, q8_embeddings *embeddings, q8_error *err);

/** Set the first part and zero the rest. */
typedef struct {
    bool is_raw;      /* the scores are logits, and not their sigmoid or softmax */
    bool ranks_texts; /* of one logit each; otherwise each text's labels are ranked */
    size_t top_n;

    const q8_tensor *values; /* in the order of the model's output */
    const q8_tensor *order;  /* int32: the best `top_n` of each ranking */
} q8_scores;

/** At least the memory that making them takes, and writing them with texts of `text_bytes`. */
size_t q8_scores_bound(const q8_call *call, size_t text_bytes);

/** Once the call has run: adds the passes that fill in `values` and `order`. */
q8_status q8_scores_make(q8_call *call, q8_scores *scores, q8_error *err);

/** The `codec_state` of a call that ranks documents against a query. */
typedef struct {
    q8_text_list query, documents;
    bool returns_texts;
    q8_scores scores;
} q8_reranking;

/** The `plan_reply` of such a call. */
q8_status q8_reranking_plan_reply(q8_call *call, size_t *bytes, q8_error *err);

/** Opens the object of one place in the ranking, and returns the index of its document. */
size_t q8_reranking_write_place(const q8_reranking *reranking, size_t place, const char *score_key,
                                q8_json *json);

/** Makes the call's reply JSON, and returns a writer for it. */
static inline q8_json q8_json_reply_of(q8_call *call)
{
    call->reply->content_type = "application/json";
    return (q8_json){.out = &call->reply->body, .is_compact = true};
}
