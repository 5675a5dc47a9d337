#include "server/http/connection.h"

#include <poll.h>
#include <sys/socket.h>

#include "server/base/heap.h"

enum {
    SWEEP_MS = 50,
    QUIET_MS = 100, /* only after this long is a connection polled for a hang-up */
    SLOW_READ_MS = 1000,
    TRIM_AFTER_MS = 2000,
};

static q8_connection *connection_of(q8_link *link)
{
    return Q8_OWNER(link, q8_connection, link);
}

void q8_connection_touch(q8_connection *connection)
{
    q8_http *http = connection->request.http;
    connection->last_active_ms = http->last_busy_ms = uv_now(http->loop);
    q8_list_move_to_end(&http->connections, &connection->link);
}

void q8_connection_allow(q8_connection *connection, size_t milliseconds)
{
    q8_connection_touch(connection);
    connection->deadline_ms = connection->last_active_ms + milliseconds;
}

/* libmicrohttpd then sees the connection end, and cleans up as for any other. */
static void close_connection(q8_connection *connection)
{
    if (connection->is_closing)
        return;
    connection->is_closing = true;
    connection->request.http->closing_count++;
    atomic_store(&connection->request.job.is_cancelled, true);
    q8_change_cancel(&connection->request.change);
    shutdown(connection->socket, SHUT_RDWR);
}

static bool has_hung_up(const q8_connection *connection)
{
    struct pollfd watched = {.fd = connection->socket, .events = POLLRDHUP};
    return poll(&watched, 1, 0) > 0;
}

/* libmicrohttpd misses a client that leaves while its request is suspended or half sent. */
static void sweep_connection(q8_connection *connection, uint64_t now)
{
    q8_request *request = &connection->request;
    if (request->state == Q8_HELD && (now >= request->held_until_ms || connection->is_closing))
        q8_request_handle(request, NULL);
    const bool is_waiting = request->state == Q8_RECEIVING || request->state == Q8_WORKING;
    const bool has_idle_handshake = connection->handshake.state == Q8_HANDSHAKE_SUSPENDED &&
                                    now >= connection->handshake.idle_deadline_ms;
    if (now >= connection->deadline_ms || has_idle_handshake ||
        (is_waiting && now - connection->last_active_ms >= QUIET_MS && has_hung_up(connection)))
        close_connection(connection);
}

/* Once in each idle spell. */
static void trim_memory(q8_http *http, uint64_t now)
{
    if (http->last_trim_ms > http->last_busy_ms)
        return;
    http->last_trim_ms = now;
    q8_budget_trim(http->request_budget);
    q8_heap_trim();
}

static void sweep(uv_timer_t *timer)
{
    q8_http *http = Q8_OWNER(timer, q8_http, sweeper);
    const uint64_t now = uv_now(http->loop);
    for (q8_link *link = http->connections.first; link; link = link->next)
        sweep_connection(connection_of(link), now);
    http->recent_refusals = 0;
    q8_linger_end(http, now);
    if (now - http->last_busy_ms >= TRIM_AFTER_MS && http->request_count == 0) {
        trim_memory(http, now);
        if (!http->connections.count && !http->lingerers.count)
            uv_timer_stop(timer);
    }
}

void q8_http_abort_requests(q8_http *http)
{
    for (q8_link *link = http->connections.first; link; link = link->next)
        close_connection(connection_of(link));
}

static bool is_over_limit(const q8_http *http)
{
    return q8_http_open_connections(http) > http->config->max_connections;
}

/* Closes the longest-idle connections, up to the newcomer, that `may_close` allows. */
static void close_surplus(q8_http *http, bool (*may_close)(const q8_connection *))
{
    for (q8_link *link = http->connections.first; link->next && is_over_limit(http);
         link = link->next) {
        if (may_close(connection_of(link)))
            close_connection(connection_of(link));
    }
}

static bool awaits_its_client(const q8_connection *connection)
{
    return connection->request.state < Q8_WORKING;
}

static bool is_slow_to_read(const q8_connection *connection)
{
    return connection->request.state == Q8_SENDING &&
           uv_now(connection->request.http->loop) - connection->last_active_ms >= SLOW_READ_MS;
}

/* A connection whose request is being worked on is not idle. If all are so, the newcomer goes. */
static void enforce_limit(q8_http *http, q8_connection *newcomer)
{
    close_surplus(http, awaits_its_client);
    close_surplus(http, is_slow_to_read);
    if (is_over_limit(http))
        close_connection(newcomer);
}

static q8_connection *open_connection(q8_http *http, struct MHD_Connection *mhd)
{
    const int socket = MHD_get_connection_info(mhd, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    q8_arena arena = {0};
    q8_error err;
    q8_connection *connection = q8_alloc_alone(&arena, sizeof *connection, &err);
    if (!connection) {
        shutdown(socket, SHUT_RDWR);
        return NULL;
    }
    *connection = (q8_connection){.arena = arena, .socket = socket, .request.http = http};
    q8_list_append(&http->connections, &connection->link);
    q8_connection_allow(connection, http->config->header_timeout_ms);
    if (http->config->tls_cert)
        q8_handshake_begin(connection, mhd);
    enforce_limit(http, connection);
    if (!uv_is_active((uv_handle_t *)&http->sweeper))
        uv_timer_start(&http->sweeper, sweep, SWEEP_MS, SWEEP_MS);
    return connection;
}

static void free_connection(q8_http *http, q8_connection *connection)
{
    q8_request_end(&connection->request);
    q8_handshake_end(connection);
    if (connection->has_unread_body && !connection->is_closing)
        q8_linger(http, connection->socket);
    q8_list_remove(&http->connections, &connection->link);
    http->closing_count -= connection->is_closing;
    q8_arena_release(&connection->arena);
}

void q8_on_connection(void *context, struct MHD_Connection *mhd, void **state,
                      enum MHD_ConnectionNotificationCode event)
{
    q8_http *http = context;
    if (event == MHD_CONNECTION_NOTIFY_STARTED)
        *state = open_connection(http, mhd);
    else if (*state)
        free_connection(http, *state);
    /* At its own limit libmicrohttpd stops accepting, and looks again only in its next run. */
    q8_http_wake(http);
}
