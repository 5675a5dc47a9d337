/* Routes for text models in other servers' dialects. */
#include "server/routes/handlers.h"

enum {
    EMBED = 1 << Q8_TASK_EMBED,
    RERANK = 1 << Q8_TASK_RERANK,
    CLASSIFY = 1 << Q8_TASK_CLASSIFY,
    ANY_TASK = EMBED | RERANK | CLASSIFY,
};

static q8_status start(q8_request *request, unsigned tasks, const q8_codec *codec, q8_error *err)
{
    Q8_TRY(q8_choose_model_with_body(request, tasks, err));
    return request->model ? q8_submit_call(request, codec, NULL, err) : Q8_OK;
}

q8_status q8_post_embeddings(q8_request *request, q8_error *err)
{
    return start(request, EMBED, &q8_codec_openai_embeddings, err);
}

q8_status q8_post_cohere_rerank(q8_request *request, q8_error *err)
{
    return start(request, RERANK, &q8_codec_cohere_rerank, err);
}

q8_status q8_post_embed(q8_request *request, q8_error *err)
{
    return start(request, EMBED, &q8_codec_tei_embed, err);
}

q8_status q8_post_rerank(q8_request *request, q8_error *err)
{
    return start(request, RERANK, &q8_codec_tei_rerank, err);
}

q8_status q8_post_predict(q8_request *request, q8_error *err)
{
    return start(request, RERANK | CLASSIFY, &q8_codec_tei_predict, err);
}

/* Hugging Face's InferenceClient posts to the URL that it is given, and adds no path. */
q8_status q8_post_root(q8_request *request, q8_error *err)
{
    static const q8_codec *const codecs[] = {[Q8_TASK_EMBED] = &q8_codec_tei_embed,
                                             [Q8_TASK_RERANK] = &q8_codec_tei_rerank,
                                             [Q8_TASK_CLASSIFY] = &q8_codec_tei_predict};
    Q8_TRY(q8_choose_model_with_body(request, ANY_TASK, err));
    if (!request->model)
        return Q8_OK;
    return q8_submit_call(request, codecs[request->model->text->task], NULL, err);
}

q8_status q8_post_tokenize(q8_request *request, q8_error *err)
{
    Q8_TRY(q8_choose_model_with_body(request, ANY_TASK, err));
    if (!request->model)
        return Q8_OK;
    request->call.model = request->model;
    Q8_TRY(q8_passes_then(&request->job.passes, q8_tei_tokenize, &request->call, err));
    return q8_request_compute(request, NULL, err);
}

q8_status q8_get_info(q8_request *request, q8_error *err)
{
    const q8_sched *sched = request->http->sched;
    const q8_tei_server server = {sched->threads, q8_size_add(sched->threads, sched->max_queue)};
    Q8_TRY(q8_choose_model(request, ANY_TASK, err));
    q8_json json = q8_object_reply(request);
    q8_tei_write_info(request->model, server, &json);
    return q8_json_finish(&json, err);
}
