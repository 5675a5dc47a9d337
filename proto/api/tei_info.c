/* TEI's /info. */
#include <stdio.h>

#include "proto/api/dialects.h"
#include "proto/call/texts.h"

/* int8 if it rounds any weight that its steps use. */
static const char *dtype_of(const q8_graph *graph)
{
    for (const q8_step *step = graph->steps; step < graph->steps + graph->step_count; step++) {
        const q8_tensor *weight = q8_step_constant(graph, step, "weight");
        if (weight && weight->dtype != Q8_FLOAT32)
            return q8_dtype_name(Q8_INT8);
    }
    return q8_dtype_name(Q8_FLOAT32);
}

static void write_labels(const q8_model *model, q8_json *json)
{
    q8_json_object(json, "id2label");
    for (size_t i = 0; i < model->labels.count; i++) {
        char id[Q8_LONGEST_SIZE];
        snprintf(id, sizeof id, "%zu", i);
        q8_json_string(json, id, model->labels.items[i]);
    }
    q8_json_close(json);
    q8_json_object(json, "label2id");
    for (size_t i = 0; i < model->labels.count; i++)
        q8_json_integer(json, model->labels.items[i], (int64_t)i);
    q8_json_close(json);
}

static void write_model_type(const q8_model *model, q8_json *json)
{
    static const char *const names[] = {[Q8_TASK_EMBED] = "embedding",
                                        [Q8_TASK_RERANK] = "reranker",
                                        [Q8_TASK_CLASSIFY] = "classifier"};
    q8_json_object(json, "model_type");
    q8_json_object(json, names[model->text->task]);
    if (model->text->task == Q8_TASK_EMBED)
        q8_json_string(json, "pooling", model->text->pooling);
    else
        write_labels(model, json);
    q8_json_close(json);
    q8_json_close(json);
}

void q8_tei_write_info(const q8_model *model, q8_tei_server server, q8_json *json)
{
    const size_t max_tokens = model->text->max_tokens;
    q8_json_string(json, "model_id", model->name);
    q8_json_string(json, "model_sha", model->checksum);
    q8_json_string(json, "model_dtype", dtype_of(&model->graph));
    q8_json_string(json, "served_model_name", model->name);
    write_model_type(model, json);
    q8_json_integer(json, "max_concurrent_requests", (int64_t)server.max_requests);
    q8_json_integer(json, "max_input_length", (int64_t)max_tokens);
    q8_json_integer(json, "max_batch_tokens", (int64_t)(max_tokens * Q8_MAX_TEXTS));
    q8_json_string(json, "max_batch_requests", NULL);
    q8_json_integer(json, "max_client_batch_size", Q8_MAX_TEXTS);
    q8_json_bool(json, "auto_truncate", true);
    q8_json_integer(json, "tokenization_workers", (int64_t)server.threads);
    q8_json_string(json, "version", Q8_VERSION);
    q8_json_string(json, "sha", NULL);
    q8_json_string(json, "docker_label", NULL);
}
