/* Routes that tell about the server, and never wait in the queue. */
#include <string.h>

#include "proto/api/native.h"
#include "proto/openapi.h"
#include "server/routes/handlers.h"

q8_output *q8_json_reply(q8_request *request)
{
    request->reply.content_type = "application/json";
    return &request->reply.body;
}

q8_json q8_object_reply(q8_request *request)
{
    q8_json json = {.out = q8_json_reply(request)};
    q8_json_object(&json, NULL);
    return json;
}

q8_status q8_read_only_argument(q8_request *request, const char *key, const q8_word *words,
                                int *word, q8_error *err)
{
    q8_value query;
    Q8_TRY(q8_read_query(&request->arena, request->query, &query, err));
    if (key) {
        Q8_TRY(q8_fields_word(&query, key, words, word, err));
        q8_fields_take(&query, key, &(q8_value){0});
    }
    return query.count ? q8_fail(err, Q8_EUNKNOWN, "unknown argument '%.100s'", query.items[0].key)
                       : Q8_OK;
}

q8_status q8_get_root(q8_request *request, q8_error *err)
{
    static const q8_metadata links[] = {{"models", "/v1/models"},       {"ops", "/v1/ops"},
                                        {"health", "/v2/health/ready"}, {"metrics", "/metrics"},
                                        {"openapi", "/openapi.json"},   {"ui", "/ui"}};
    Q8_TRY(q8_reply_header(&request->reply, MHD_HTTP_HEADER_VARY, MHD_HTTP_HEADER_ACCEPT, err));
    q8_json json = q8_object_reply(request);
    q8_json_string(&json, "name", "q8d");
    q8_json_string(&json, "version", Q8_VERSION);
    q8_json_string(&json, "isa", request->http->runtime->engine.isa->name);
    q8_json_bool(&json, "may_change",
                 q8_access_check(request, Q8_ACCESS_CHANGE, &(q8_error){0}) == Q8_OK);
    q8_json_object(&json, "links");
    for (size_t i = 0; i < Q8_LENGTH(links); i++)
        q8_json_string(&json, links[i].key, links[i].value);
    return q8_json_finish(&json, err);
}

q8_status q8_get_live(q8_request *request, q8_error *err)
{
    q8_json json = q8_object_reply(request);
    q8_json_bool(&json, "live", true);
    return q8_json_finish(&json, err);
}

/* Some clients read "live" here, and some read the body of a 503 as well. */
q8_status q8_get_ready(q8_request *request, q8_error *err)
{
    q8_json json = q8_object_reply(request);
    q8_json_bool(&json, "ready", !request->http->is_draining);
    q8_json_bool(&json, "live", true);
    if (request->http->is_draining) {
        request->status = MHD_HTTP_SERVICE_UNAVAILABLE;
        q8_json_string(&json, "error", "the server is shutting down");
        q8_json_string(&json, "code", q8_error_code(Q8_ENOTREADY));
    }
    return q8_json_finish(&json, err);
}

/* TEI's has no body. */
q8_status q8_get_health(q8_request *request, q8_error *err)
{
    return request->http->is_draining ? q8_fail(err, Q8_ENOTREADY, "the server is shutting down")
                                      : Q8_OK;
}

q8_status q8_get_ops(q8_request *request, q8_error *err)
{
    Q8_TRY(q8_read_only_argument(request, NULL, NULL, NULL, err));
    q8_json json = q8_object_reply(request);
    q8_describe_ops(&json);
    return q8_json_finish(&json, err);
}

q8_status q8_get_openapi(q8_request *request, q8_error *err)
{
    (void)err;
    q8_output_borrow(q8_json_reply(request), q8_openapi, strlen(q8_openapi));
    return Q8_OK;
}
