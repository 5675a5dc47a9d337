/* What the routes do; routes.c has their table. */
#pragma once

#include "server/http/request.h"

/* routes.c: the `find_route` and `find_error_writer` of the service */
q8_handler q8_routes_match;
q8_error_writer *q8_routes_error_writer(const q8_request *request);

/* status.c */
q8_handler q8_get_root, q8_get_live, q8_get_ready, q8_get_health, q8_get_ops, q8_get_openapi;

/** Makes the reply JSON, and returns its body. */
q8_output *q8_json_reply(q8_request *request);

/** The same, and opens an object there. q8_json_finish() ends it. */
q8_json q8_object_reply(q8_request *request);

/** So that a typo is not ignored: reads a query that may have only the argument `key`, if that is
 * not NULL. Its value is one of `words`. */
q8_status q8_read_only_argument(q8_request *request, const char *key, const q8_word *words,
                                int *word, q8_error *err);

/* page.c */
q8_handler q8_get_root_in_browser, q8_get_page, q8_get_page_file;

/* models.c; the first parameter is a model's name */
q8_handler q8_list_models, q8_get_model, q8_precheck_put, q8_put_model, q8_delete_model;

/**
 * Sets `request->model` to the loaded model of that name. It must meet the request's conditions,
 * and have the version that a second parameter gives.
 */
q8_status q8_find_model(q8_request *request, q8_error *err);

/* v2.c; the parameters are a model's name and, on some routes, its version */
q8_handler q8_get_v2, q8_get_v2_metadata, q8_get_v2_config, q8_get_v2_model_ready, q8_post_v2_infer;
q8_handler q8_post_v2_index, q8_post_v2_load, q8_post_v2_unload;

/* metrics.c and statistics.c */
q8_handler q8_get_metrics, q8_get_all_statistics, q8_get_statistics;

/* calls.c */
q8_handler q8_post_infer, q8_post_tensor, q8_post_op, q8_post_run;
q8_handler q8_precheck_infer, q8_precheck_op;

/** Like q8_find_model(), and it must not be a set of weights. */
q8_status q8_find_runnable_model(q8_request *request, q8_error *err);

/** Sends the request down the one path of calls, with `request->model` if it is set. */
q8_status q8_start_call(q8_request *request, const q8_codec *codec, q8_handler *next,
                        q8_error *err);

/** Its two halves. The first adds the passes after which the call's message is complete. */
q8_status q8_receive_call(q8_request *request, q8_error *err);
q8_status q8_submit_call(q8_request *request, const q8_codec *codec, q8_handler *next,
                         q8_error *err);

/* texts.c */
q8_handler q8_post_embeddings, q8_post_cohere_rerank;
q8_handler q8_post_embed, q8_post_rerank, q8_post_predict, q8_post_root, q8_post_tokenize,
    q8_get_info;

/* model_choice.c. A set of tasks has the bit 1 << task for each. */

/** Sets `request->model` to the text model that ?model= names, or to the only one that will do. */
q8_status q8_choose_model(q8_request *request, unsigned tasks, q8_error *err);

/**
 * The same for a request whose JSON body may name the model. It receives the call and has its body
 * read. If that must come first, it leaves the model NULL; the route's handler then returns Q8_OK,
 * and is called again.
 */
q8_status q8_choose_model_with_body(q8_request *request, unsigned tasks, q8_error *err);

/* mistakes.c */

/** Fails, saying what to send instead, if the path is one of another model server's. */
q8_status q8_refuse_foreign_route(const q8_request *request, q8_error *err);

/** Fails a call of raw bytes, now or by a stage, if its Content-Type shows text. */
q8_status q8_refuse_text_body(q8_request *request, q8_error *err);
