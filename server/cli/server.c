/* The life of the server: start-up, signals, and the drain. */
#include "server/cli/server.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "kernels/isa/isa.h"
#include "server/base/heap.h"
#include "server/base/log.h"
#include "server/base/machine.h"
#include "server/cli/signals.h"
#include "server/routes/handlers.h"

enum {
    REMOTE_SHUTDOWN_DELAY_MS = 5000,
    DRAIN_MS = 20000,
    DRAIN_POLL_MS = 5,
    DISK_GRACE_MS = 2000,
    MAX_SPARE_BYTES = 256 << 20,
    SHORTEST_SAFE_KEY = 16,
};

typedef struct {
    const q8_config *config;
    uv_loop_t loop;
    q8_budget request_budget, model_budget;
    atomic_size_t nonfinite_rows;
    q8_runtime runtime;
    q8_sched sched;
    q8_store store;
    q8_keys keys;
    q8_http http;
    uv_signal_t signals[Q8_LENGTH(q8_handled_signals)];

    /* Loading, at start-up and on SIGHUP: the keys, then the models. */
    bool is_loading, wants_reload;
    q8_disk_task key_reading;
    q8_keys new_keys;
    q8_error key_error;
    q8_change scan;

    uv_timer_t drain_timer;
    uint64_t accept_until_ms, drain_until_ms;
} server;

/* ---- Loading ---- */

static void start_loading(server *s, q8_change_kind kind);

static void after_scan(q8_change *scan)
{
    server *s = Q8_OWNER(scan, server, scan);
    s->is_loading = false;
    if (scan->kind != Q8_CHANGE_RESCAN || scan->is_cancelled)
        return;
    if (scan->error.status != Q8_OK)
        q8_log(Q8_ERROR, "%s; the models are unchanged", scan->error.message);
    q8_log(Q8_INFO, "rescan finished");
    if (s->wants_reload)
        start_loading(s, Q8_CHANGE_RESCAN);
}

static void read_keys(q8_disk_task *task)
{
    server *s = Q8_OWNER(task, server, key_reading);
    s->key_error.status = Q8_OK;
    q8_keys_read(s->config, &s->new_keys, &s->key_error);
}

static void after_reading_keys(q8_disk_task *task)
{
    server *s = Q8_OWNER(task, server, key_reading);
    if (s->key_error.status == Q8_OK) {
        q8_arena_release(&s->keys.arena);
        s->keys = s->new_keys;
    } else if (s->scan.kind == Q8_CHANGE_RESCAN) {
        q8_log(Q8_ERROR, "%s; the old keys stay in force", s->key_error.message);
    } else {
        s->scan.error = s->key_error;
        after_scan(&s->scan);
        return;
    }
    q8_store_submit(&s->store, &s->scan);
}

static void start_loading(server *s, q8_change_kind kind)
{
    s->wants_reload = s->is_loading;
    if (s->is_loading || s->http.is_draining)
        return;
    s->is_loading = true;
    s->scan = (q8_change){.kind = kind, .done = after_scan};
    s->key_reading = (q8_disk_task){.run = read_keys, .done = after_reading_keys};
    q8_sched_submit_disk(&s->sched, &s->key_reading);
}

/* ---- Stopping ---- */

/* exit() would wait for the pool's threads. The state directory is whole at every moment. */
static void abandon_disk(void)
{
    q8_log(Q8_WARNING, "exiting with a file operation unfinished");
    q8_log_flush();
    _exit(0);
}

static void drain(uv_timer_t *timer)
{
    server *s = Q8_OWNER(timer, server, drain_timer);
    const uint64_t now = uv_now(&s->loop);
    if (now >= s->drain_until_ms + DISK_GRACE_MS && s->sched.disk_tasks.count)
        abandon_disk();
    if (now < s->accept_until_ms || !s->http.daemon)
        return;
    q8_http_stop_accepting(&s->http);
    if (now >= s->drain_until_ms)
        q8_http_abort_requests(&s->http);
    if (s->http.request_count == 0 && !s->is_loading)
        uv_stop(&s->loop);
}

static size_t shutdown_delay_ms(const server *s)
{
    if (s->config->shutdown_delay_ms != Q8_AUTO)
        return s->config->shutdown_delay_ms;
    return s->http.is_loopback ? 0 : REMOTE_SHUTDOWN_DELAY_MS;
}

/* Ctrl-C does not wait for load balancers, and a second signal does not wait for requests. */
static void start_draining(server *s, int number)
{
    const uint64_t now = uv_now(&s->loop);
    if (s->http.is_draining) {
        s->accept_until_ms = s->drain_until_ms = q8_min(now, s->drain_until_ms);
        return;
    }
    q8_log(Q8_INFO, "shutting down");
    s->http.is_draining = true;
    q8_change_cancel(&s->scan);
    s->accept_until_ms = now + (number == SIGTERM ? shutdown_delay_ms(s) : 0);
    s->drain_until_ms = s->accept_until_ms + DRAIN_MS;
    uv_timer_start(&s->drain_timer, drain, DRAIN_POLL_MS, DRAIN_POLL_MS);
}

static void on_signal(uv_signal_t *handle, int number)
{
    if (number == SIGHUP)
        start_loading(handle->data, Q8_CHANGE_RESCAN);
    else
        start_draining(handle->data, number);
}

static void close_handle(uv_handle_t *handle, void *unused)
{
    (void)unused;
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

static void stop(server *s)
{
    /* Closing a signal's handle restores its default action, which would change the exit status. */
    q8_signals_block();
    q8_http_stop(&s->http);
    q8_sched_stop(&s->sched);
    uv_walk(&s->loop, close_handle, NULL);
    uv_run(&s->loop, UV_RUN_DEFAULT);
    uv_loop_close(&s->loop);
    q8_store_close(&s->store);
    q8_arena_release(&s->keys.arena);
    q8_budget_trim(&s->request_budget);
}

/* ---- Starting ---- */

static bool has_short_key(q8_strings keys)
{
    for (size_t i = 0; i < keys.count; i++) {
        if (strlen(keys.items[i]) < SHORTEST_SAFE_KEY)
            return true;
    }
    return false;
}

static bool shares_a_key(const q8_keys *keys)
{
    for (size_t i = 0; i < keys->admin.count; i++) {
        if (q8_keys_include(keys->api, keys->admin.items[i]))
            return true;
    }
    return false;
}

static void warn_of_unsafe_settings(const server *s)
{
    const q8_config *config = s->config;
    const bool is_remote = !s->http.is_loopback;
    const bool has_keys = config->api_key_file || config->admin_key_file;
    const struct {
        bool applies;
        const char *text;
    } warnings[] = {
        {is_remote && !config->api_key_file, "anyone who can reach this port can run models and "
                                             "read their weights; see --api-key-file"},
        {config->open_writes && !config->admin_key_file,
         "--open-writes lets every client replace and delete models; see --admin-key-file"},
        {config->open_writes && config->admin_key_file,
         "--open-writes has no effect beside --admin-key-file"},
        {is_remote && has_keys && !config->tls_cert,
         "keys cross the network in clear text; use --tls-cert, or a proxy that ends TLS"},
        {is_remote && (has_short_key(s->keys.api) || has_short_key(s->keys.admin)),
         "a key is short enough to be guessed; make one with 'openssl rand -hex 32'"},
        {shares_a_key(&s->keys), "a key of --api-key-file is in --admin-key-file too, so its "
                                 "holders can replace and delete models"},
        {config->models.count && !s->store.catalog.count,
         "--models holds no model; is the right directory there?"},
        {q8_size_add(config->max_request_memory, config->max_model_memory) > q8_allowed_memory(),
         "--max-request-memory and --max-model-memory add up to more than the memory allowed"},
    };
    for (size_t i = 0; i < Q8_LENGTH(warnings); i++) {
        if (warnings[i].applies)
            q8_log(Q8_WARNING, "%s", warnings[i].text);
    }
}

static void connect_parts(server *s)
{
    const q8_config *config = s->config;
    s->request_budget = (q8_budget){
        .limit = config->max_request_memory,
        .limit_name = "--max-request-memory",
        .exhausted = Q8_EBUSY,
        .spare_limit = q8_min(config->max_request_memory / 2, MAX_SPARE_BYTES),
    };
    s->model_budget = (q8_budget){.limit = config->max_model_memory,
                                  .limit_name = "--max-model-memory",
                                  .exhausted = Q8_EFULL};
    s->runtime = (q8_runtime){
        .engine = {.max_work = {config->max_call_work, "--max-call-work"},
                   .max_memory = {config->max_call_memory, "--max-call-memory"},
                   .nonfinite_rows = &s->nonfinite_rows},
        .find_model = q8_catalog_retain,
        .context = &s->store.catalog,
    };
    s->sched = (q8_sched){.loop = &s->loop,
                          .budget = &s->request_budget,
                          .threads = config->threads,
                          .max_queue = config->max_queue,
                          .max_batch_rows = config->max_batch_rows};
    s->store = (q8_store){.config = config,
                          .engine = &s->runtime.engine,
                          .sched = &s->sched,
                          .budget = &s->model_budget};
    s->http = (q8_http){.config = config,
                        .loop = &s->loop,
                        .runtime = &s->runtime,
                        .sched = &s->sched,
                        .store = &s->store,
                        .request_budget = &s->request_budget,
                        .model_budget = &s->model_budget,
                        .keys = &s->keys,
                        .find_route = q8_routes_match,
                        .find_error_writer = q8_routes_error_writer,
                        .socket = -1};
}

static q8_status choose_isa(server *s, q8_error *err)
{
    const q8_isa *failed;
    Q8_TRY_IN(q8_isa_choose(s->config->isa, &s->runtime.engine.isa, &failed, err), err, "--isa");
    if (failed)
        q8_log(Q8_WARNING, "the %s kernels gave wrong results in their self-check; using %s",
               failed->name, s->runtime.engine.isa->name);
    return Q8_OK;
}

static q8_status start_pool(server *s, q8_error *err)
{
    const sigset_t mask = q8_signals_block();
    const q8_status status = q8_sched_start(&s->sched, err);
    q8_signals_restore(&mask);
    return status;
}

static q8_status start(server *s, q8_error *err)
{
    Q8_TRY(q8_store_open(&s->store, err));
    Q8_TRY(choose_isa(s, err));
    Q8_TRY(start_pool(s, err));
    Q8_TRY(q8_http_bind(&s->http, err));
    uv_timer_init(&s->loop, &s->drain_timer);
    for (size_t i = 0; i < Q8_LENGTH(q8_handled_signals); i++) {
        uv_signal_init(&s->loop, &s->signals[i]);
        s->signals[i].data = s;
        uv_signal_start(&s->signals[i], on_signal, q8_handled_signals[i]);
    }
    start_loading(s, Q8_CHANGE_LOAD_ALL);
    while (s->is_loading)
        uv_run(&s->loop, UV_RUN_ONCE);
    if (s->http.is_draining)
        return Q8_OK;
    if (s->scan.error.status != Q8_OK) {
        *err = s->scan.error;
        return q8_failure(err);
    }
    q8_log_flush(); /* the lines of many models must leave room for the ones below */
    warn_of_unsafe_settings(s);
    Q8_TRY(q8_http_start(&s->http, err));
    q8_log(Q8_INFO, "q8d %s with %s kernels on %zu thread%s", Q8_VERSION,
           s->runtime.engine.isa->name, s->config->threads, s->config->threads == 1 ? "" : "s");
    q8_log(Q8_INFO, "listening on %s", s->http.url);
    if (s->wants_reload)
        start_loading(s, Q8_CHANGE_RESCAN);
    return Q8_OK;
}

q8_status q8_serve(const q8_config *config, q8_error *err)
{
    server s = {.config = config};
    const int failure = uv_loop_init(&s.loop);
    if (failure)
        return q8_fail(err, Q8_EIO, "cannot start the event loop: %s", uv_strerror(failure));
    q8_heap_keep_spares();
    connect_parts(&s);
    const q8_status status = start(&s, err);
    if (s.http.daemon)
        uv_run(&s.loop, UV_RUN_DEFAULT);
    stop(&s);
    return status;
}
