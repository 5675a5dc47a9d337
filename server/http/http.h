/* The HTTP service: libmicrohttpd, driven by the libuv loop. Everything here is for that thread. */
#pragma once

#include <microhttpd.h>

#include "proto/api/dialects.h"
#include "server/http/errors.h"
#include "server/http/keys.h"
#include "server/store/store.h"

typedef struct q8_request q8_request;

/** Set the first part and zero the rest. */
typedef struct {
    const q8_config *config;
    uv_loop_t *loop;
    const q8_runtime *runtime;
    q8_sched *sched;
    q8_store *store;
    q8_budget *request_budget, *model_budget;
    const q8_keys *keys;
    /** Sets `route` and `parameters`. It checks access first, so that strangers learn nothing. */
    q8_status (*find_route)(q8_request *request, q8_error *err);
    /** For any request, even one without a route. NULL stands for q8d's own form of errors. */
    q8_error_writer *(*find_error_writer)(const q8_request *request);
    bool is_draining; /* readiness fails, and each reply closes its connection */

    int socket; /* the listening one; -1 once it is closed */
    bool is_loopback;
    char url[96];
    struct MHD_Daemon *daemon;
    q8_arena arena;
    uv_poll_t poll;
    uv_check_t check;
    uv_idle_t idle;
    uv_timer_t timer, sweeper;
    bool needs_run, has_stopped_accepting;

    q8_list connections;  /* the one that has been quiet for longest first */
    size_t closing_count; /* of those, how many are already shut down */
    q8_list lingerers;
    struct {
        q8_list running; /* those that libmicrohttpd's next run takes further */
        int epoll_fd;    /* watches the suspended ones */
        uv_poll_t poll;
    } handshakes;
    size_t request_count;   /* under way */
    size_t recent_refusals; /* for a full queue, since the sweeper last ran */
    uint64_t last_busy_ms, last_trim_ms;

    time_t start_time;
    q8_usage *usage; /* by requests that name no model that exists; or NULL */
    q8_outcomes uploads;
} q8_http;

/** Binds the port without accepting yet, so that a clash shows before models are loaded. */
q8_status q8_http_bind(q8_http *http, q8_error *err);

q8_status q8_http_start(q8_http *http, q8_error *err);

void q8_http_stop_accepting(q8_http *http);

/** Closes every connection. Their requests are over when `request_count` is 0. */
void q8_http_abort_requests(q8_http *http);

/** Call it once no request is under way, whether or not the service started. */
void q8_http_stop(q8_http *http);

/** Those that are shut down do not count, though libmicrohttpd frees them only in a later run. */
static inline size_t q8_http_open_connections(const q8_http *http)
{
    return http->connections.count - http->closing_count;
}

/* An idle handle keeps the loop from waiting; the check handle then does the run. */
static inline void q8_stay_awake(uv_idle_t *idle)
{
    (void)idle;
}

/** Has libmicrohttpd run before the loop next waits. */
static inline void q8_http_wake(q8_http *http)
{
    if (!http->needs_run)
        uv_idle_start(&http->idle, q8_stay_awake);
    http->needs_run = true;
}
