/* Reporting failures. */
#ifndef Q8_BASE_STATUS_H
#define Q8_BASE_STATUS_H

#include <q8/status.h>
#include <stdbool.h>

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
/** Puts "PLACE: " before the message of a failure and yields its status. */
#define q8_fail_in(err, ...) (q8_error_prefix(err, __VA_ARGS__), q8_failure(err))

/** Returns from the calling function unless `call` gives Q8_OK. */
#define Q8_TRY(call)                    \
    do {                                \
        q8_status try_status_ = (call); \
        if (try_status_ != Q8_OK)       \
            return try_status_;         \
    } while (0)

#endif
