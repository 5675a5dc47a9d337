/* Routes that tell about the server, and never wait in the queue. */
#include <string.h>

#include "proto/openapi.h"
#include "server/routes/handlers.h"

q8_output *q8_json_reply(q8_request *request)
{
    request->reply.content_type = "application/json";
    return &request->reply.body;
}

q8_status q8_get_root(q8_request *request, q8_error *err)
{
    (void)err;
    q8_output_printf(q8_json_reply(request),
                     "{\"name\": \"q8d\", \"version\": \"%s\", \"isa\": \"%s\", \"links\": "
                     "{\"models\": \"/v1/models\", \"ops\": \"/v1/ops\", "
                     "\"health\": \"/v2/health/ready\", \"metrics\": \"/metrics\", "
                     "\"openapi\": \"/openapi.json\"}}\n",
                     Q8_VERSION, request->http->runtime->engine.isa->name);
    return Q8_OK;
}

q8_status q8_get_live(q8_request *request, q8_error *err)
{
    (void)err;
    q8_output_text(q8_json_reply(request), "{\"live\": true}\n");
    return Q8_OK;
}

/* Some clients read "live" here, and some read the body of a 503 as well. */
q8_status q8_get_ready(q8_request *request, q8_error *err)
{
    (void)err;
    q8_output *out = q8_json_reply(request);
    if (!request->http->is_draining) {
        q8_output_text(out, "{\"ready\": true, \"live\": true}\n");
        return Q8_OK;
    }
    request->status = MHD_HTTP_SERVICE_UNAVAILABLE;
    q8_output_printf(out,
                     "{\"ready\": false, \"live\": true, \"error\": \"the server is shutting "
                     "down\", \"code\": \"%s\"}\n",
                     q8_status_name(Q8_ENOTREADY));
    return Q8_OK;
}

q8_status q8_get_ops(q8_request *request, q8_error *err)
{
    Q8_TRY(q8_refuse_query(request, err));
    q8_describe_ops(q8_json_reply(request));
    return Q8_OK;
}

q8_status q8_get_openapi(q8_request *request, q8_error *err)
{
    (void)err;
    q8_output_borrow(q8_json_reply(request), q8_openapi, strlen(q8_openapi));
    return Q8_OK;
}
