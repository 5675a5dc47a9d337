/*
 * TLS handshakes that wait for their client. libmicrohttpd takes such a socket to be ready all the
 * time, and would keep the loop spinning. So the connection is suspended until it really is.
 */
#include <errno.h>
#include <gnutls/gnutls.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "server/http/connection.h"

enum { EVENTS_AT_ONCE = 64 };

static q8_connection *connection_of(q8_link *link)
{
    return Q8_OWNER(link, q8_connection, handshake.link);
}

void q8_handshake_begin(q8_connection *connection, struct MHD_Connection *mhd)
{
    connection->handshake = (q8_handshake){.state = Q8_HANDSHAKE_RUNNING, .mhd = mhd};
    q8_list_append(&connection->request.http->handshakes.running, &connection->handshake.link);
}

void q8_handshake_end(q8_connection *connection)
{
    if (connection->handshake.state == Q8_HANDSHAKE_RUNNING)
        q8_list_remove(&connection->request.http->handshakes.running, &connection->handshake.link);
    connection->handshake.state = Q8_HANDSHAKE_NONE;
}

static void resume(q8_connection *connection)
{
    epoll_ctl(connection->request.http->handshakes.epoll_fd, EPOLL_CTL_DEL, connection->socket,
              NULL);
    MHD_resume_connection(connection->handshake.mhd);
    q8_handshake_begin(connection, connection->handshake.mhd);
}

static void on_ready(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    q8_http *http = Q8_OWNER(poll, q8_http, handshakes.poll);
    struct epoll_event ready[EVENTS_AT_ONCE];
    const int count = epoll_wait(http->handshakes.epoll_fd, ready, EVENTS_AT_ONCE, 0);
    for (int i = 0; i < count; i++)
        resume(ready[i].data.ptr);
    q8_http_wake(http);
}

/* A session has no description until its handshake is complete. */
static bool is_established(gnutls_session_t session)
{
    char *description = gnutls_session_get_desc(session);
    const bool has_one = description != NULL;
    gnutls_free(description);
    return has_one;
}

/* A socket that cannot be watched is left to libmicrohttpd, which costs only CPU time. */
static void suspend_if_unfinished(q8_http *http, q8_connection *connection)
{
    q8_handshake *handshake = &connection->handshake;
    gnutls_session_t session =
        MHD_get_connection_info(handshake->mhd, MHD_CONNECTION_INFO_GNUTLS_SESSION)->tls_session;
    if (connection->request.state != Q8_NO_REQUEST || is_established(session))
        return;
    struct epoll_event wanted = {
        .events = gnutls_record_get_direction(session) ? EPOLLOUT : EPOLLIN,
        .data.ptr = connection,
    };
    if (epoll_ctl(http->handshakes.epoll_fd, EPOLL_CTL_ADD, connection->socket, &wanted) != 0)
        return;
    MHD_suspend_connection(handshake->mhd);
    handshake->state = Q8_HANDSHAKE_SUSPENDED;
    handshake->idle_deadline_ms = uv_now(http->loop) + http->config->idle_timeout_ms;
}

void q8_handshakes_suspend(q8_http *http)
{
    while (http->handshakes.running.first) {
        q8_connection *connection = connection_of(http->handshakes.running.first);
        q8_handshake_end(connection);
        suspend_if_unfinished(http, connection);
    }
}

q8_status q8_handshakes_start(q8_http *http, q8_error *err)
{
    const int fd = epoll_create1(EPOLL_CLOEXEC);
    if (fd < 0)
        return q8_fail(err, Q8_EIO, "cannot start serving: %s", strerror(errno));
    http->handshakes.epoll_fd = fd;
    uv_poll_init(http->loop, &http->handshakes.poll, fd);
    uv_poll_start(&http->handshakes.poll, UV_READABLE, on_ready);
    return Q8_OK;
}

void q8_handshakes_stop(q8_http *http)
{
    if (!uv_is_active((uv_handle_t *)&http->handshakes.poll))
        return;
    for (q8_link *link = http->connections.first; link; link = link->next) {
        q8_connection *connection = Q8_OWNER(link, q8_connection, link);
        if (connection->handshake.state == Q8_HANDSHAKE_SUSPENDED)
            resume(connection);
    }
    uv_poll_stop(&http->handshakes.poll);
    close(http->handshakes.epoll_fd);
}
