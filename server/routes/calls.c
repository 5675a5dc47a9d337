/* Routes that compute. */
#include "proto/api/native.h"
#include "proto/model/steps.h"
#include "server/http/headers.h"
#include "server/routes/handlers.h"

/* Decoding may take this much beyond the tensors: parse trees, plans, and conversions. */
enum { BOOKKEEPING_BYTES = 4 << 20 };

/* The plan checks --max-call-memory exactly; this bounds what is inflated before there is one. */
static void limit_decoding(q8_request *request)
{
    q8_arena *arena = &request->arena;
    const size_t limit =
        q8_size_add(request->http->config->max_call_memory, arena->used + BOOKKEEPING_BYTES);
    if (limit < arena->limit) {
        arena->limit = limit;
        arena->limit_name = "--max-call-memory, with room for the body,";
    }
}

/* A batch decodes its members without pause, trusting that a small body is little work. */
static bool may_inflate(const q8_request *request)
{
    const size_t size = request->body_size;
    return request->is_compressed || (size && q8_sniff(request->body, size, size) == Q8_FORMAT_NPZ);
}

q8_status q8_receive_call(q8_request *request, q8_error *err)
{
    q8_call *call = &request->call;
    call->runtime = request->http->runtime;
    call->passes = &request->job.passes;
    call->reply = &request->reply;
    call->message.query = request->query;
    call->message.accepts_json = q8_prefers_json(request);
    limit_decoding(request);
    Q8_TRY(q8_body_decode(request, &call->message.body, err));
    return request->route->body == Q8_BODY_RAW ? q8_refuse_text_body(request, err) : Q8_OK;
}

q8_status q8_submit_call(q8_request *request, const q8_codec *codec, q8_handler *next,
                         q8_error *err)
{
    q8_call *call = &request->call;
    call->model = request->model;
    call->codec = codec;
    Q8_TRY(q8_call_begin(call, err));
    if (call->model && !may_inflate(request))
        request->job.call = call;
    return q8_request_compute(request, next, err);
}

q8_status q8_start_call(q8_request *request, const q8_codec *codec, q8_handler *next, q8_error *err)
{
    request->call.codec = codec; /* so that it counts as a call even if it fails now */
    Q8_TRY(q8_receive_call(request, err));
    return q8_submit_call(request, codec, next, err);
}

q8_status q8_find_runnable_model(q8_request *request, q8_error *err)
{
    Q8_TRY(q8_find_model(request, err));
    return q8_model_check_runnable(request->model, err);
}

/* Any other client is already sending its body, and is answered after that. */
static bool waits_to_send(const q8_request *request)
{
    return q8_request_header(request, MHD_HTTP_HEADER_EXPECT);
}

/* The model is found again once the body is here, so that a slow client keeps no old one alive. */
q8_status q8_precheck_infer(q8_request *request, q8_error *err)
{
    if (!waits_to_send(request))
        return Q8_OK;
    const q8_status status = q8_find_runnable_model(request, err);
    q8_model_release(request->model);
    request->model = NULL;
    return status;
}

q8_status q8_post_infer(q8_request *request, q8_error *err)
{
    Q8_TRY(q8_find_runnable_model(request, err));
    return q8_start_call(request, request->model->text ? &q8_codec_infer_texts : &q8_codec_infer,
                         NULL, err);
}

q8_status q8_post_tensor(q8_request *request, q8_error *err)
{
    Q8_TRY(q8_find_runnable_model(request, err));
    if (request->model->text)
        return q8_fail(err, Q8_EFORMAT,
                       "/tensor takes raw numbers, but model '%s' takes texts; send {\"input\": "
                       "[\"a text\"]} to /v1/models/%s/infer",
                       request->model->name, request->model->name);
    return q8_start_call(request, &q8_codec_tensor, NULL, err);
}

q8_status q8_precheck_op(q8_request *request, q8_error *err)
{
    if (!waits_to_send(request))
        return Q8_OK;
    return q8_op_lookup(request->parameters[0], Q8_ENOTFOUND, &request->call.op, err);
}

q8_status q8_post_op(q8_request *request, q8_error *err)
{
    Q8_TRY(q8_op_lookup(request->parameters[0], Q8_ENOTFOUND, &request->call.op, err));
    return q8_start_call(request, &q8_codec_op, NULL, err);
}

q8_status q8_post_run(q8_request *request, q8_error *err)
{
    return q8_start_call(request, &q8_codec_run, NULL, err);
}
