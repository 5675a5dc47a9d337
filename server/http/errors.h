/* The statuses that only HTTP has. */
#pragma once

#include "kernels/base/status.h"

#define Q8_HTTP_STATUSES(X)                    \
    X(Q8_EUNAUTHORIZED, "unauthorized")        \
    X(Q8_EFORBIDDEN, "forbidden")              \
    X(Q8_EMETHOD, "method_not_allowed")        \
    X(Q8_EPRECONDITION, "precondition_failed") \
    X(Q8_EENCODING, "unsupported_encoding")    \
    X(Q8_ETASK, "wrong_task")                  \
    X(Q8_ENOTREADY, "not_ready")

enum { Q8_BEFORE_HTTP_STATUSES = Q8_FIRST_FREE_STATUS - 1, Q8_HTTP_STATUSES(Q8_STATUS_CONSTANT) };

/** What clients see as "code". */
static inline const char *q8_error_code(q8_status status)
{
#define NAME(constant, name) (name),
    static const char *const names[] = {Q8_HTTP_STATUSES(NAME)};
#undef NAME
    return status < Q8_FIRST_FREE_STATUS ? q8_status_name(status)
                                         : names[status - Q8_FIRST_FREE_STATUS];
}
