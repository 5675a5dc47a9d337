#ifndef Q8_STATUS_H
#define Q8_STATUS_H

#ifdef __cplusplus
extern "C" {
#endif

#define Q8_API __attribute__((visibility("default")))

/* Every status, with the name that clients see as "code". New ones go at the end. */
#define Q8_STATUS_LIST(X)                      \
    X(Q8_OK, "ok")                             \
    X(Q8_EINVAL, "invalid_argument")           \
    X(Q8_EMISSING, "missing_argument")         \
    X(Q8_EUNKNOWN, "unknown_argument")         \
    X(Q8_ESHAPE, "shape_mismatch")             \
    X(Q8_ETYPE, "type_mismatch")               \
    X(Q8_EOVERFLOW, "overflow")                \
    X(Q8_EMALFORMED, "malformed")              \
    X(Q8_EFORMAT, "unsupported_format")        \
    X(Q8_ECORRUPT, "corrupt_model")            \
    X(Q8_EUNAUTHORIZED, "unauthorized")        \
    X(Q8_EFORBIDDEN, "forbidden")              \
    X(Q8_ENOTFOUND, "not_found")               \
    X(Q8_EMETHOD, "method_not_allowed")        \
    X(Q8_ECONFLICT, "conflict")                \
    X(Q8_EPRECONDITION, "precondition_failed") \
    X(Q8_ETOOLARGE, "too_large")               \
    X(Q8_EENCODING, "unsupported_encoding")    \
    X(Q8_EBUSY, "overloaded")                  \
    X(Q8_ENOTREADY, "not_ready")               \
    X(Q8_EFULL, "storage_full")                \
    X(Q8_ENOMEM, "out_of_memory")              \
    X(Q8_EIO, "io_error")                      \
    X(Q8_ECANCELLED, "cancelled")

#define Q8_STATUS_CONSTANT(constant, name) constant,
typedef enum { Q8_STATUS_LIST(Q8_STATUS_CONSTANT) } q8_status;
#undef Q8_STATUS_CONSTANT

/** Filled in by a function that fails; untouched by one that succeeds. */
typedef struct {
    q8_status status;
    char message[508]; /* what is wrong, where, and what was expected */
} q8_error;

/** Returns a static string such as "shape_mismatch". */
Q8_API const char *q8_status_name(q8_status status);

#ifdef __cplusplus
}
#endif

#endif
