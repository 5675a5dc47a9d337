/* The log: one line for each event, on standard error. Safe on any thread. */
#ifndef Q8_LOG_H
#define Q8_LOG_H

#include "kernels/base/tensor.h"

typedef enum { Q8_INFO, Q8_WARNING, Q8_ERROR } q8_log_level;
typedef enum { Q8_LOG_TEXT, Q8_LOG_JSON } q8_log_format;

extern const q8_word q8_log_format_words[];

/** Call it before other threads start. */
void q8_log_set_format(q8_log_format format);

/** Control characters are escaped, so the arguments may come from clients. */
void q8_log(q8_log_level level, const char *format, ...) Q8_PRINTF(2);

#endif
