#include "kernels/base/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

const char *q8_status_name(q8_status status)
{
#define NAME(constant, name) [constant] = (name),
    static const char *const names[] = {Q8_PUBLIC_STATUSES(NAME) Q8_PRIVATE_STATUSES(NAME)};
#undef NAME
    return (size_t)status < sizeof names / sizeof *names ? names[status] : "unknown";
}

void q8_error_set(q8_error *err, q8_status status, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(err->message, sizeof err->message, format, args);
    va_end(args);
    err->status = status;
}

void q8_error_prefix(q8_error *err, const char *format, ...)
{
    char error_prefix[sizeof err->message / 2];
    va_list args;
    va_start(args, format);
    vsnprintf(error_prefix, sizeof error_prefix, format, args);
    va_end(args);
    const q8_error cause = *err;
    q8_error_set(err, cause.status, "%s: %s", error_prefix, cause.message);
}
