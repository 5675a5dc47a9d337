#include "server/http/http.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "server/disk/files.h"
#include "server/http/connection.h"

enum {
    /* libmicrohttpd clears this much after every request, and it bounds the headers. */
    CONNECTION_MEMORY = 32 << 10,
    BACKLOG = 4096,
};

/* ---- The listening socket ---- */

static bool is_loopback(const struct sockaddr *address)
{
    if (address->sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
    return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

static q8_status bind_address(q8_http *http, const struct addrinfo *address, q8_error *err)
{
    const q8_config *config = http->config;
    const int on = 1;
    struct sockaddr_storage bound;
    socklen_t length = sizeof bound;
    http->socket = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (http->socket < 0 || setsockopt(http->socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) ||
        bind(http->socket, address->ai_addr, address->ai_addrlen) ||
        getsockname(http->socket, (struct sockaddr *)&bound, &length))
        return q8_fail(err, Q8_EIO, "cannot listen on %s port %zu: %s", config->host, config->port,
                       strerror(errno));
    char host[INET6_ADDRSTRLEN] = "";
    char port[8] = "";
    getnameinfo((struct sockaddr *)&bound, length, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(http->url, sizeof http->url, strchr(host, ':') ? "%s://[%s]:%s" : "%s://%s:%s",
             config->tls_cert ? "https" : "http", host, port);
    http->is_loopback = is_loopback(address->ai_addr);
    return Q8_OK;
}

q8_status q8_http_bind(q8_http *http, q8_error *err)
{
    char port[24];
    snprintf(port, sizeof port, "%zu", http->config->port);
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *found = NULL;
    http->socket = -1;
    const int failure = getaddrinfo(http->config->host, port, &hints, &found);
    if (failure || !found)
        return q8_fail(err, Q8_EINVAL, "--host: cannot resolve '%s': %s", http->config->host,
                       gai_strerror(failure));
    /* Where a name has both kinds of address, more clients try IPv4. */
    const struct addrinfo *address = found;
    while (address && address->ai_family != AF_INET)
        address = address->ai_next;
    const q8_status status = bind_address(http, address ? address : found, err);
    freeaddrinfo(found);
    return status;
}

/* ---- Driving libmicrohttpd ---- */

static void on_events(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    q8_http_wake(Q8_OWNER(poll, q8_http, poll));
}

static void on_timer(uv_timer_t *timer)
{
    q8_http_wake(Q8_OWNER(timer, q8_http, timer));
}

static void run_if_needed(uv_check_t *check)
{
    q8_http *http = Q8_OWNER(check, q8_http, check);
    if (!http->needs_run)
        return;
    http->needs_run = false;
    uv_idle_stop(&http->idle);
    MHD_run(http->daemon);
    q8_handshakes_suspend(http);
    MHD_UNSIGNED_LONG_LONG wait_ms;
    if (MHD_get_timeout(http->daemon, &wait_ms) != MHD_YES)
        uv_timer_stop(&http->timer);
    else if (wait_ms)
        uv_timer_start(&http->timer, on_timer, wait_ms, 0);
    else
        q8_http_wake(http);
}

/* Paths are decoded once they are split, so that %2F is no separator. */
static size_t keep_escapes(void *context, struct MHD_Connection *connection, char *text)
{
    (void)context, (void)connection;
    return strlen(text);
}

static q8_status read_tls_files(q8_http *http, struct MHD_OptionItem *options, q8_error *err)
{
    const q8_config *config = http->config;
    if (MHD_is_feature_supported(MHD_FEATURE_TLS) != MHD_YES)
        return q8_fail(err, Q8_EINVAL, "--tls-cert: this libmicrohttpd was built without TLS");
    q8_bytes cert;
    q8_bytes key;
    Q8_TRY_IN(q8_file_read(&http->arena, config->tls_cert, &cert, err), err, "--tls-cert");
    Q8_TRY_IN(q8_file_read(&http->arena, config->tls_key, &key, err), err, "--tls-key");
    options[0] = (struct MHD_OptionItem){MHD_OPTION_HTTPS_MEM_CERT, 0, (void *)cert.data};
    options[1] = (struct MHD_OptionItem){MHD_OPTION_HTTPS_MEM_KEY, 0, (void *)key.data};
    options[2] =
        (struct MHD_OptionItem){MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"};
    return Q8_OK;
}

static q8_status start_daemon(q8_http *http, q8_error *err)
{
    const q8_config *config = http->config;
    struct MHD_OptionItem tls_options[4] = {{MHD_OPTION_END, 0, NULL}};
    if (config->tls_cert) {
        Q8_TRY(read_tls_files(http, tls_options, err));
        Q8_TRY(q8_handshakes_start(http, err));
    }
    if (listen(http->socket, BACKLOG) != 0)
        return q8_fail(err, Q8_EIO, "cannot listen on %s: %s", http->url, strerror(errno));
    /* libmicrohttpd closes the socket it is given, even if it fails to start. */
    const int listener = http->socket;
    http->socket = -1;
    // clang-format off
    http->daemon = MHD_start_daemon(
        MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME | (config->tls_cert ? MHD_USE_TLS : 0), 0,
        NULL, NULL, q8_on_request, http,
        MHD_OPTION_LISTEN_SOCKET, listener,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)(config->max_connections + Q8_SPARE_CONNECTIONS),
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_MEMORY,
        MHD_OPTION_NOTIFY_CONNECTION, q8_on_connection, http,
        MHD_OPTION_URI_LOG_CALLBACK, q8_on_request_line, http,
        MHD_OPTION_NOTIFY_COMPLETED, q8_on_request_end, http,
        MHD_OPTION_UNESCAPE_CALLBACK, keep_escapes, NULL,
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)q8_ceil_div(config->idle_timeout_ms, 1000),
        MHD_OPTION_ARRAY, tls_options,
        MHD_OPTION_END);
    // clang-format on
    if (http->daemon)
        return Q8_OK;
    return q8_fail(err, Q8_EIO, "cannot start serving%s",
                   config->tls_cert ? ": --tls-cert and --tls-key must be a matching pair of PEM "
                                      "files, the key without a passphrase"
                                    : "");
}

q8_status q8_http_start(q8_http *http, q8_error *err)
{
    Q8_TRY(start_daemon(http, err));
    http->start_time = time(NULL);
    const int epoll_fd = MHD_get_daemon_info(http->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    uv_poll_init(http->loop, &http->poll, epoll_fd);
    uv_check_init(http->loop, &http->check);
    uv_idle_init(http->loop, &http->idle);
    uv_timer_init(http->loop, &http->timer);
    uv_timer_init(http->loop, &http->sweeper);
    uv_poll_start(&http->poll, UV_READABLE, on_events);
    uv_check_start(&http->check, run_if_needed);
    q8_http_wake(http);
    return Q8_OK;
}

void q8_http_stop_accepting(q8_http *http)
{
    /* libmicrohttpd would give the descriptor again, and by then it may be another file's. */
    if (http->has_stopped_accepting)
        return;
    http->has_stopped_accepting = true;
    const int listener = MHD_quiesce_daemon(http->daemon);
    if (listener >= 0)
        close(listener);
}

void q8_http_stop(q8_http *http)
{
    q8_handshakes_stop(http);
    if (http->daemon) {
        uv_poll_stop(&http->poll);
        uv_check_stop(&http->check);
        MHD_stop_daemon(http->daemon);
        q8_linger_end(http, UINT64_MAX);
    }
    if (http->socket >= 0)
        close(http->socket);
    q8_usage_free(http->usage);
    q8_arena_release(&http->arena);
}
