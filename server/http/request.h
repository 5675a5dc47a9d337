/* A request, from its first line to the last byte of its reply. */
#pragma once

#include "server/http/http.h"

typedef enum {
    Q8_NO_REQUEST,
    Q8_READING_HEADERS,
    Q8_RECEIVING,
    Q8_HELD,    /* it is refused, but its connection is suspended until `held_until_ms` */
    Q8_WORKING, /* the pool or the store has it, and its connection is suspended */
    Q8_ANSWERED,
    Q8_SENDING,
} q8_request_state;

typedef struct q8_listing q8_listing;

/**
 * A part of a route, on the loop thread. It fails, or fills in the reply, or hands the request
 * on with q8_request_compute() or q8_request_change().
 */
typedef q8_status q8_handler(q8_request *request, q8_error *err);

typedef enum { Q8_ACCESS_OPEN, Q8_ACCESS_USE, Q8_ACCESS_CHANGE } q8_access;

typedef enum {
    Q8_BODY_NONE,   /* a body is read and ignored */
    Q8_BODY_DATA,   /* any format; the limit depends on which */
    Q8_BODY_RAW,    /* binary, whatever it looks like */
    Q8_BODY_UPLOAD, /* a model; if binary, it counts as model memory */
} q8_body_kind;

/** The ETag of a reply to a request that has a model. */
typedef enum { Q8_TAG_OF_MODEL, Q8_TAG_OF_FILE, Q8_NO_TAG } q8_reply_tag;

enum { Q8_MAX_PATH_PARAMETERS = 2 };

#define Q8_REQUEST_ID "X-Request-Id"

typedef struct {
    const char *method;
    const char *pattern; /* a segment in braces is a parameter */
    q8_access access;
    q8_handler *handle; /* called when the body has arrived */
    q8_body_kind body;
    q8_handler *precheck;         /* optional: refuses a request before its body is sent */
    q8_error_writer *write_error; /* or NULL for q8d's own form */
} q8_route;

struct q8_request {
    q8_http *http;
    struct MHD_Connection *mhd;
    q8_request_state state;
    bool is_suspended;
    uint64_t held_until_ms;
    q8_arena arena;        /* request memory */
    q8_arena upload_arena; /* model memory */

    const char *method, *path, *query; /* the last two still percent-encoded */
    const q8_route *route;
    const char *parameters[Q8_MAX_PATH_PARAMETERS]; /* a route that chooses a model adds its name */
    char allowed_methods[40];                       /* for a 405 */
    const char *allowed_origin; /* the other site that may read the reply, or NULL */

    uint64_t started_ns;            /* when its headers had arrived, or 0 */
    const char *id, *logged_method; /* copies, or NULL */

    char *body;
    size_t body_size, body_capacity;
    size_t declared_size; /* Q8_NONE if the body is chunked */
    size_t discarded_size;
    bool is_compressed;

    q8_handler *next; /* what follows the job or the change */
    q8_job job;       /* its passes' arena is the one that holds the body */
    bool has_computed;
    uint64_t queue_ns, compute_ns; /* of its jobs together */
    q8_call call;
    q8_change change;
    q8_model *model;        /* a reference, or NULL */
    bool has_changed_store; /* so it must not be reported as a failure */

    unsigned status;
    q8_reply reply;
    q8_reply_tag reply_tag;
    q8_listing *listing;  /* writes what follows the reply's body, or NULL */
    bool wants_gzip;      /* for such a listing */
    size_t streamed_size; /* how much of the two has been sent */
    q8_error error;
};

/** A request header's value, or NULL. */
const char *q8_request_header(const q8_request *request, const char *name);

/** Has the pool run the job's passes, then calls `next` unless that is NULL. It may do so again. */
q8_status q8_request_compute(q8_request *request, q8_handler *next, q8_error *err);

/** Calls the handler, unless it is NULL or the request has failed, and resumes it once answered. */
void q8_request_handle(q8_request *request, q8_handler *handler);

/** Has the store make `request->change`, then calls `next` unless that is NULL. */
q8_status q8_request_change(q8_request *request, q8_handler *next);

/** Charges an unsent reply's arena to request memory, even past its limit, unless it is small. */
void q8_request_count_memory(const q8_request *request, q8_arena *arena);

/** Frees all that the request holds, if there is one. */
void q8_request_end(q8_request *request);

/* ---- Its parts, each in a file of that name ---- */

q8_status q8_access_check(q8_request *request, q8_access access, q8_error *err);

/** Reads the headers that describe the body. A failure leaves its extent unknown. */
q8_status q8_body_read_framing(q8_request *request, q8_error *err);

/** Checks what those headers announce against the route. */
q8_status q8_body_expect(q8_request *request, q8_error *err);
q8_status q8_body_append(q8_request *request, const char *data, size_t size, q8_error *err);
q8_status q8_body_finish(q8_request *request, q8_error *err);

/** Adds the passes, if any, that make `*body` the body with its Content-Encoding undone. */
q8_status q8_body_decode(q8_request *request, q8_bytes *body, q8_error *err);

/** Notes the time and the id, once the headers are there. */
void q8_record_begin(q8_request *request);

/** Counts and logs a request that is over, answered or not. */
void q8_record_end(const q8_request *request);

/** Queues the reply, or the error. */
enum MHD_Result q8_response_send(q8_request *request);
