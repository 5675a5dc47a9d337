/* Connections: their deadlines, their number, and libmicrohttpd's callbacks. */
#pragma once

#include "server/http/request.h"

/** Connections accepted past --max-connections, while those that make room are being closed. */
enum { Q8_SPARE_CONNECTIONS = 32 };

typedef struct {
    enum { Q8_HANDSHAKE_NONE, Q8_HANDSHAKE_RUNNING, Q8_HANDSHAKE_SUSPENDED } state;
    struct MHD_Connection *mhd;
    q8_link link;              /* while it is running */
    uint64_t idle_deadline_ms; /* while it is suspended, which libmicrohttpd does not time */
} q8_handshake;

/** The request is part of it, so that a refusal needs no memory. */
typedef struct {
    q8_arena arena; /* holds the connection */
    q8_link link;
    int socket;
    uint64_t deadline_ms, last_active_ms;
    bool is_closing;
    bool has_unread_body; /* it was answered early, and the client may still be sending */
    q8_handshake handshake;
    const char *target_authority; /* of the request, if its target is a whole URL; or NULL */
    q8_request request;
} q8_connection;

static inline q8_connection *q8_connection_of(q8_request *request)
{
    return Q8_OWNER(request, q8_connection, request);
}

/** Notes activity. */
void q8_connection_touch(q8_connection *connection);

/** From now the connection has this long, whatever it sends. */
void q8_connection_allow(q8_connection *connection, size_t milliseconds);

void q8_on_connection(void *context, struct MHD_Connection *mhd, void **state,
                      enum MHD_ConnectionNotificationCode event);
void *q8_on_request_line(void *context, const char *target, struct MHD_Connection *mhd);
enum MHD_Result q8_on_request(void *context, struct MHD_Connection *mhd, const char *path,
                              const char *method, const char *version, const char *data,
                              size_t *size, void **state);
void q8_on_request_end(void *context, struct MHD_Connection *mhd, void **state,
                       enum MHD_RequestTerminationCode reason);

/**
 * Reads and discards what still arrives on a socket that is about to be closed. Closing it with
 * data unread would reset it, and the client would see a broken pipe in place of the reply.
 */
void q8_linger(q8_http *http, int socket);

/** Ends the lingering that is due by `now_ms`. */
void q8_linger_end(q8_http *http, uint64_t now_ms);

/* ---- TLS handshakes ---- */

q8_status q8_handshakes_start(q8_http *http, q8_error *err);

/** Call it after each run of libmicrohttpd. Each is resumed when its socket is ready or shut. */
void q8_handshakes_suspend(q8_http *http);

/** Resumes them all, as libmicrohttpd demands before it stops. They need not have been started. */
void q8_handshakes_stop(q8_http *http);

void q8_handshake_begin(q8_connection *connection, struct MHD_Connection *mhd);

/** Forgets the handshake, if there is one. It must not be suspended. */
void q8_handshake_end(q8_connection *connection);
