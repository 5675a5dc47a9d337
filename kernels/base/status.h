/* Reporting failures. */
#pragma once

#include <q8/status.h>
#include <stdbool.h>

/* The statuses, with their names. libq8 returns only the public ones. A program may add its own. */
#define Q8_PUBLIC_STATUSES(X)        \
    X(Q8_OK, "ok")                   \
    X(Q8_EINVAL, "invalid_argument") \
    X(Q8_ETOOLARGE, "too_large")     \
    X(Q8_ENOMEM, "out_of_memory")

#define Q8_PRIVATE_STATUSES(X)          \
    X(Q8_EMISSING, "missing_argument")  \
    X(Q8_EUNKNOWN, "unknown_argument")  \
    X(Q8_ESHAPE, "shape_mismatch")      \
    X(Q8_ETYPE, "type_mismatch")        \
    X(Q8_EOVERFLOW, "overflow")         \
    X(Q8_ETOOLONG, "text_too_long")     \
    X(Q8_EMALFORMED, "malformed")       \
    X(Q8_EFORMAT, "unsupported_format") \
    X(Q8_ECORRUPT, "corrupt_model")     \
    X(Q8_ENOTFOUND, "not_found")        \
    X(Q8_ECONFLICT, "conflict")         \
    X(Q8_EBUSY, "overloaded")           \
    X(Q8_EFULL, "storage_full")         \
    X(Q8_EIO, "io_error")               \
    X(Q8_ECANCELLED, "cancelled")

#define Q8_STATUS_CONSTANT(constant, name) constant,
enum {
    Q8_LAST_PUBLIC_STATUS = Q8_ENOMEM,
    Q8_PRIVATE_STATUSES(Q8_STATUS_CONSTANT) Q8_FIRST_FREE_STATUS
};

#define Q8_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

void q8_error_set(q8_error *err, q8_status status, const char *format, ...) Q8_PRINTF(3);
void q8_error_prefix(q8_error *err, const char *format, ...) Q8_PRINTF(2);

/** The status of an error that has been filled in, and so never Q8_OK. */
static inline q8_status q8_failure(const q8_error *err)
{
    return err->status == Q8_OK ? Q8_EINVAL : err->status;
}

/** True for the failures of allocation, which say nothing about the request's validity. */
static inline bool q8_status_is_shortage(q8_status status)
{
    return status == Q8_ENOMEM || status == Q8_EBUSY || status == Q8_EFULL;
}

/* These two are macros so that compilers and analyzers can see that they never yield Q8_OK. */

/** Fills in `err` from a printf format and yields `status`. */
#define q8_fail(err, status, ...) (q8_error_set(err, status, __VA_ARGS__), (status))
/** Puts "PREFIX: " before the message of a failure and yields its status. */
#define q8_fail_in(err, ...) (q8_error_prefix(err, __VA_ARGS__), q8_failure(err))

/** Returns from the calling function unless `result` is Q8_OK. */
#define Q8_TRY(result)                    \
    do {                                  \
        q8_status try_status_ = (result); \
        if (try_status_ != Q8_OK)         \
            return try_status_;           \
    } while (0)

/** The same, and puts a prefix, from a printf format, before the message. */
#define Q8_TRY_IN(result, err, ...) Q8_TRY((result) == Q8_OK ? Q8_OK : q8_fail_in(err, __VA_ARGS__))

/** The same after allocations, which give NULL and fill in `err` if they fail. */
#define Q8_TRY_ALLOC(pointer, err) Q8_TRY((pointer) ? Q8_OK : q8_failure(err))
