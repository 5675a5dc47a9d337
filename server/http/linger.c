/* Sockets that were answered before their request had arrived in full. */
#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "server/http/connection.h"

enum { LINGER_MS = 10000, MAX_LINGERERS = 128, DISCARD_BYTES = 1 << 20 };

typedef struct {
    q8_arena arena; /* holds the lingerer */
    q8_http *http;
    q8_link link;
    uv_poll_t poll;
    int socket;
    uint64_t deadline_ms;
} lingerer;

static void free_lingerer(uv_handle_t *handle)
{
    q8_arena_release(&Q8_OWNER(handle, lingerer, poll)->arena);
}

static void end_lingering(lingerer *l)
{
    q8_list_remove(&l->http->lingerers, &l->link);
    uv_close((uv_handle_t *)&l->poll, free_lingerer);
    close(l->socket);
}

static void discard(uv_poll_t *poll, int status, int events)
{
    (void)events;
    lingerer *l = Q8_OWNER(poll, lingerer, poll);
    /* With MSG_TRUNC, Linux drops TCP data without copying it. */
    const ssize_t got = recv(l->socket, NULL, DISCARD_BYTES, MSG_TRUNC | MSG_DONTWAIT);
    if (status < 0 || got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR))
        end_lingering(l);
}

void q8_linger(q8_http *http, int socket)
{
    if (http->lingerers.count == MAX_LINGERERS)
        end_lingering(Q8_OWNER(http->lingerers.first, lingerer, link));
    q8_arena arena = {0};
    q8_error err;
    lingerer *l = q8_alloc_alone(&arena, sizeof *l, &err);
    if (!l)
        return;
    *l = (lingerer){.arena = arena,
                    .http = http,
                    .socket = fcntl(socket, F_DUPFD_CLOEXEC, 0),
                    .deadline_ms = uv_now(http->loop) + LINGER_MS};
    if (l->socket < 0 || uv_poll_init_socket(http->loop, &l->poll, l->socket) != 0) {
        if (l->socket >= 0)
            close(l->socket);
        q8_arena_release(&l->arena);
        return;
    }
    shutdown(l->socket, SHUT_WR);
    q8_list_append(&http->lingerers, &l->link);
    uv_poll_start(&l->poll, UV_READABLE, discard);
}

void q8_linger_end(q8_http *http, uint64_t now_ms)
{
    while (http->lingerers.first) {
        lingerer *oldest = Q8_OWNER(http->lingerers.first, lingerer, link);
        if (oldest->deadline_ms > now_ms)
            return;
        end_lingering(oldest);
    }
}
