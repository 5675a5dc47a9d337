/* The routes for text models in the dialects of OpenAI, TEI, and Cohere and Jina. */
#pragma once

#include "proto/call/call.h"

/** The model of each call has a task that suits its codec. */
extern const q8_codec q8_codec_openai_embeddings, q8_codec_tei_embed, q8_codec_tei_rerank,
    q8_codec_tei_predict, q8_codec_cohere_rerank;

/**
 * The `read` of those codecs. It makes `body.root` an OBJECT, and does nothing if that is done, so
 * a body can be read before its model is known.
 */
q8_status q8_dialect_read(q8_call *call, q8_error *err);

/** TEI's /tokenize, as a stage. Its context is a call whose body is read, and that is not begun. */
q8_status q8_tei_tokenize(void *context, q8_error *err);

/** What TEI's /info says of the server. */
typedef struct {
    size_t threads, max_requests;
} q8_tei_server;

/** Writes the members of the reply of /info. */
void q8_tei_write_info(const q8_model *model, q8_tei_server server, q8_json *json);

/** A failure, as q8d's own routes would report it. */
typedef struct {
    const char *message, *code;
    unsigned http_status;
} q8_refusal;

/** Writes the members of an error's body, and returns the HTTP status that the dialect gives it. */
typedef unsigned q8_error_writer(q8_json *json, q8_refusal refusal);

q8_error_writer q8_openai_write_error, q8_tei_write_error, q8_cohere_write_error;
