/* Connections: their deadlines, their number, and libmicrohttpd's callbacks. */
#ifndef Q8_CONNECTION_H
#define Q8_CONNECTION_H

#include "server/http/request.h"

/** Connections accepted past --max-connections, while those that make room are being closed. */
enum { Q8_SPARE_CONNECTIONS = 32 };

/** The request is part of it, so that a refusal needs no memory. */
typedef struct {
    q8_arena arena; /* holds the connection */
    q8_link link;
    int socket;
    uint64_t deadline_ms, last_active_ms;
    bool is_closing;
    bool has_unread_body; /* it was answered early, and the client may still be sending */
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

#endif
