#include "server/http/cors.h"

#include <string.h>

#include "proto/api/v2.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789-."

static const char exposed_headers[] =
    "ETag, Retry-After, Server-Timing, WWW-Authenticate, X-Tensor-Dtype, X-Tensor-Shape, "
    "X-Truncated-Inputs, " Q8_REQUEST_ID ", " Q8_INFERENCE_HEADER_LENGTH;

static bool is_origin(const char *text)
{
    const size_t scheme_length = strspn(text, NAME_CHARACTERS "+");
    if (scheme_length == 0 || strncmp(text + scheme_length, "://", strlen("://")) != 0)
        return false;
    const char *host = text + scheme_length + strlen("://");
    if (!*host || host[strspn(host, NAME_CHARACTERS "_:[]")])
        return false;
    const char *port = strrchr(text, ':');
    const char *default_port = strncmp(text, "http:", strlen("http:")) == 0     ? ":80"
                               : strncmp(text, "https:", strlen("https:")) == 0 ? ":443"
                                                                                : ":";
    return strcmp(port, default_port) != 0 && strcmp(port, ":") != 0;
}

q8_status q8_cors_check_origin(const char *origin, q8_error *err)
{
    if (is_origin(origin))
        return Q8_OK;
    return q8_fail(err, Q8_EINVAL,
                   "'%.100s' is not an origin such as https://example.com or "
                   "http://localhost:3000; write it in lower case, with no wildcard, default port "
                   "or final slash",
                   origin);
}

const char *q8_cors_named_origin(const q8_request *request)
{
    const q8_strings named = request->http->config->cors_origins;
    const char *origin = named.count ? q8_request_header(request, "Origin") : NULL;
    for (size_t i = 0; origin && i < named.count; i++) {
        if (strcmp(named.items[i], origin) == 0)
            return named.items[i];
    }
    return NULL;
}

const char *q8_cors_preflight_method(const q8_request *request)
{
    return strcmp(request->method, "OPTIONS") == 0
               ? q8_request_header(request, "Access-Control-Request-Method")
               : NULL;
}

q8_status q8_cors_answer_preflight(q8_request *request, q8_error *err)
{
    q8_reply *reply = &request->reply;
    request->status = MHD_HTTP_NO_CONTENT;
    Q8_TRY(q8_reply_header(reply, "Access-Control-Allow-Methods", "POST", err));
    /* Stock clients add headers of their own. The wildcard covers all but Authorization. */
    Q8_TRY(q8_reply_header(reply, "Access-Control-Allow-Headers", "Authorization, *", err));
    return q8_reply_header(reply, "Access-Control-Max-Age", "600", err);
}

void q8_cors_add_headers(const q8_request *request, struct MHD_Response *response)
{
    if (request->http->config->cors_origins.count)
        MHD_add_response_header(response, MHD_HTTP_HEADER_VARY, "Origin");
    if (!request->allowed_origin)
        return;
    MHD_add_response_header(response, "Access-Control-Allow-Origin", request->allowed_origin);
    MHD_add_response_header(response, "Access-Control-Expose-Headers", exposed_headers);
}
