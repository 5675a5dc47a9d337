/* The route table. */
#include <stdio.h>
#include <string.h>

#include "server/http/cors.h"
#include "server/http/headers.h"
#include "server/routes/handlers.h"

#define V2_MODEL "/v2/models/{name}"
#define V2_VERSION V2_MODEL "/versions/{version}"
#define V2_REPOSITORY "/v2/repository/models/{name}"

/* The first route that matches is taken. */
// clang-format off
static const q8_route routes[] = {
    {"POST", "/v1/models/{name}/infer", Q8_ACCESS_USE, q8_post_infer, Q8_BODY_DATA, q8_precheck_infer, NULL},
    {"POST", "/v1/models/{name}/tensor", Q8_ACCESS_USE, q8_post_tensor, Q8_BODY_RAW, q8_precheck_infer, NULL},
    {"POST", "/v1/embeddings", Q8_ACCESS_USE, q8_post_embeddings, Q8_BODY_DATA, NULL, q8_openai_write_error},
    {"POST", "/v1/rerank", Q8_ACCESS_USE, q8_post_cohere_rerank, Q8_BODY_DATA, NULL, q8_cohere_write_error},
    {"POST", "/v2/rerank", Q8_ACCESS_USE, q8_post_cohere_rerank, Q8_BODY_DATA, NULL, q8_cohere_write_error},
    {"POST", "/embed", Q8_ACCESS_USE, q8_post_embed, Q8_BODY_DATA, NULL, q8_tei_write_error},
    {"POST", "/rerank", Q8_ACCESS_USE, q8_post_rerank, Q8_BODY_DATA, NULL, q8_tei_write_error},
    {"POST", "/predict", Q8_ACCESS_USE, q8_post_predict, Q8_BODY_DATA, NULL, q8_tei_write_error},
    {"POST", "/tokenize", Q8_ACCESS_USE, q8_post_tokenize, Q8_BODY_DATA, NULL, q8_tei_write_error},
    {"GET", "/info", Q8_ACCESS_USE, q8_get_info, Q8_BODY_NONE, NULL, q8_tei_write_error},
    {"GET", "/health", Q8_ACCESS_OPEN, q8_get_health, Q8_BODY_NONE, NULL, q8_tei_write_error},
    {"POST", "/v1/ops/{op}", Q8_ACCESS_USE, q8_post_op, Q8_BODY_DATA, q8_precheck_op, NULL},
    {"POST", "/v1/run", Q8_ACCESS_USE, q8_post_run, Q8_BODY_DATA, NULL, NULL},
    {"GET", "/v1/ops", Q8_ACCESS_USE, q8_get_ops, Q8_BODY_NONE, NULL, NULL},
    {"GET", "/v1/models", Q8_ACCESS_USE, q8_list_models, Q8_BODY_NONE, NULL, NULL},
    {"GET", "/v1/models/{name}", Q8_ACCESS_USE, q8_get_model, Q8_BODY_NONE, NULL, NULL},
    {"PUT", "/v1/models/{name}", Q8_ACCESS_CHANGE, q8_put_model, Q8_BODY_UPLOAD, q8_precheck_put, NULL},
    {"DELETE", "/v1/models/{name}", Q8_ACCESS_CHANGE, q8_delete_model, Q8_BODY_NONE, NULL, NULL},
    {"POST", V2_MODEL "/infer", Q8_ACCESS_USE, q8_post_v2_infer, Q8_BODY_DATA, q8_precheck_infer, NULL},
    {"POST", V2_VERSION "/infer", Q8_ACCESS_USE, q8_post_v2_infer, Q8_BODY_DATA, q8_precheck_infer, NULL},
    {"GET", "/v2/models/stats", Q8_ACCESS_USE, q8_get_all_statistics, Q8_BODY_NONE, NULL, NULL},
    {"GET", V2_MODEL "/stats", Q8_ACCESS_USE, q8_get_statistics, Q8_BODY_NONE, NULL, NULL},
    {"GET", V2_VERSION "/stats", Q8_ACCESS_USE, q8_get_statistics, Q8_BODY_NONE, NULL, NULL},
    {"GET", V2_MODEL, Q8_ACCESS_USE, q8_get_v2_metadata, Q8_BODY_NONE, NULL, NULL},
    {"GET", V2_VERSION, Q8_ACCESS_USE, q8_get_v2_metadata, Q8_BODY_NONE, NULL, NULL},
    {"GET", V2_MODEL "/config", Q8_ACCESS_USE, q8_get_v2_config, Q8_BODY_NONE, NULL, NULL},
    {"GET", V2_VERSION "/config", Q8_ACCESS_USE, q8_get_v2_config, Q8_BODY_NONE, NULL, NULL},
    {"GET", V2_MODEL "/ready", Q8_ACCESS_USE, q8_get_v2_model_ready, Q8_BODY_NONE, NULL, NULL},
    {"GET", V2_VERSION "/ready", Q8_ACCESS_USE, q8_get_v2_model_ready, Q8_BODY_NONE, NULL, NULL},
    {"POST", "/v2/repository/index", Q8_ACCESS_USE, q8_post_v2_index, Q8_BODY_DATA, NULL, NULL},
    {"POST", V2_REPOSITORY "/load", Q8_ACCESS_CHANGE, q8_post_v2_load, Q8_BODY_DATA, NULL, NULL},
    {"POST", V2_REPOSITORY "/unload", Q8_ACCESS_CHANGE, q8_post_v2_unload, Q8_BODY_NONE, NULL, NULL},
    {"GET", "/v2", Q8_ACCESS_USE, q8_get_v2, Q8_BODY_NONE, NULL, NULL},
    {"GET", "/v2/health/live", Q8_ACCESS_OPEN, q8_get_live, Q8_BODY_NONE, NULL, NULL},
    {"GET", "/v2/health/ready", Q8_ACCESS_OPEN, q8_get_ready, Q8_BODY_NONE, NULL, NULL},
    {"GET", "/metrics", Q8_ACCESS_USE, q8_get_metrics, Q8_BODY_NONE, NULL, NULL},
    {"GET", "/openapi.json", Q8_ACCESS_USE, q8_get_openapi, Q8_BODY_NONE, NULL, NULL},
    {"GET", "/ui", Q8_ACCESS_OPEN, q8_get_page, Q8_BODY_NONE, NULL, NULL},
    {"GET", "/ui/{file}", Q8_ACCESS_OPEN, q8_get_page_file, Q8_BODY_NONE, NULL, NULL},
    {"GET", "/", Q8_ACCESS_USE, q8_get_root, Q8_BODY_NONE, NULL, NULL},
    {"POST", "/", Q8_ACCESS_USE, q8_post_root, Q8_BODY_DATA, NULL, q8_tei_write_error},
};

/* Headers choose these two. A browser sends no key with either. */
static const q8_route root_in_browser = {"GET", "/", Q8_ACCESS_OPEN, q8_get_root_in_browser, Q8_BODY_NONE, NULL, NULL};
static const q8_route preflight = {"OPTIONS", "*", Q8_ACCESS_OPEN, q8_cors_answer_preflight, Q8_BODY_NONE, NULL, NULL};
// clang-format on

typedef struct {
    const char *start;
    size_t length;
} segment;

/* One slash at the end of the path is ignored. */
static bool path_matches(const char *pattern, const char *path, segment *parameters)
{
    while (*pattern) {
        if (*pattern == '{') {
            *parameters = (segment){path, strcspn(path, "/")};
            if (parameters->length == 0)
                return false;
            path += parameters++->length;
            pattern = strchr(pattern, '}') + 1;
        } else if (*pattern++ != *path++) {
            return false;
        }
    }
    return path[*path == '/'] == '\0';
}

static q8_status decode_parameters(q8_request *request, const segment *parameters, q8_error *err)
{
    for (size_t i = 0; i < Q8_MAX_PATH_PARAMETERS && parameters[i].start; i++) {
        char *decoded;
        Q8_TRY_IN(q8_percent_decode(&request->arena, parameters[i].start, parameters[i].length,
                                    false, &decoded, err),
                  err, "path");
        request->parameters[i] = decoded;
    }
    return Q8_OK;
}

static q8_status refuse(q8_request *request, q8_error *err)
{
    Q8_TRY(q8_access_check(request, Q8_ACCESS_USE, err));
    if (strstr(request->path, "%00"))
        return q8_fail(err, Q8_EMALFORMED, "path: it holds a NUL");
    Q8_TRY(q8_refuse_foreign_route(request, err));
    char *allowed = request->allowed_methods;
    for (size_t i = 0; i < Q8_LENGTH(routes); i++) {
        segment parameters[Q8_MAX_PATH_PARAMETERS];
        const size_t length = strlen(allowed);
        if (path_matches(routes[i].pattern, request->path, parameters) &&
            !strstr(allowed, routes[i].method))
            snprintf(allowed + length, sizeof request->allowed_methods - length, "%s%s",
                     length ? ", " : "",
                     strcmp(routes[i].method, "GET") == 0 ? "GET, HEAD" : routes[i].method);
    }
    if (*allowed)
        return q8_fail(err, Q8_EMETHOD, "%.200s takes %s, not %.20s", request->path, allowed,
                       request->method);
    return q8_fail(err, Q8_ENOTFOUND, "there is no route %.200s; GET / has links", request->path);
}

/* Only large replies to requests without a body overdraw it; unchecked, they would pile up. */
static q8_status check_not_overdrawn(const q8_budget *budget, q8_error *err)
{
    if (atomic_load(&budget->used) <= budget->limit)
        return Q8_OK;
    return q8_fail(err, Q8_EBUSY, "unsent replies fill %s; try again shortly", budget->limit_name);
}

/* `parameters` has room for Q8_MAX_PATH_PARAMETERS. */
static const q8_route *find_route(const char *method, const char *path, segment *parameters)
{
    for (size_t i = 0; i < Q8_LENGTH(routes); i++) {
        memset(parameters, 0, Q8_MAX_PATH_PARAMETERS * sizeof *parameters);
        if (strcmp(routes[i].method, method) == 0 &&
            path_matches(routes[i].pattern, path, parameters))
            return &routes[i];
    }
    return NULL;
}

/* These are the routes that --cors-origin opens. */
static bool is_computing(const q8_route *route)
{
    return route && route->access == Q8_ACCESS_USE && route->body != Q8_BODY_NONE &&
           route->handle != q8_post_v2_index;
}

/* Any other OPTIONS is refused like every method that a route does not take. */
static q8_status match_preflight(q8_request *request, const char *method, q8_error *err)
{
    segment parameters[Q8_MAX_PATH_PARAMETERS];
    if (is_computing(find_route(method, request->path, parameters)))
        request->allowed_origin = q8_cors_named_origin(request);
    if (!request->allowed_origin)
        return refuse(request, err);
    request->route = &preflight;
    return Q8_OK;
}

q8_status q8_routes_match(q8_request *request, q8_error *err)
{
    const char *asked_method = q8_cors_preflight_method(request);
    if (asked_method)
        return match_preflight(request, asked_method, err);
    const char *method = strcmp(request->method, "HEAD") == 0 ? "GET" : request->method;
    segment parameters[Q8_MAX_PATH_PARAMETERS];
    const q8_route *route = find_route(method, request->path, parameters);
    if (!route)
        return refuse(request, err);
    if (route->handle == q8_get_root && q8_prefers_html(request))
        route = &root_in_browser;
    request->route = route;
    if (is_computing(route))
        request->allowed_origin = q8_cors_named_origin(request);
    Q8_TRY(q8_access_check(request, route->access, err));
    /* A scrape never overdraws, and is needed most when memory is short. */
    if (route->access == Q8_ACCESS_USE && route->handle != q8_get_metrics)
        Q8_TRY(check_not_overdrawn(request->http->request_budget, err));
    return decode_parameters(request, parameters, err);
}

q8_error_writer *q8_routes_error_writer(const q8_request *request)
{
    if (request->route)
        return request->route->write_error;
    const q8_route *found = NULL;
    for (size_t i = 0; request->path && i < Q8_LENGTH(routes); i++) {
        segment parameters[Q8_MAX_PATH_PARAMETERS];
        if (path_matches(routes[i].pattern, request->path, parameters) &&
            (!found || strcmp(routes[i].method, request->method) == 0))
            found = &routes[i];
    }
    return found ? found->write_error : NULL;
}
