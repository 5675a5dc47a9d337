/* The log: one line for each event, on standard error. Safe on any thread. */
#pragma once

#include "kernels/base/words.h"

typedef enum { Q8_INFO, Q8_WARNING, Q8_ERROR } q8_log_level;
typedef enum { Q8_LOG_TEXT, Q8_LOG_JSON } q8_log_format;

extern const q8_word q8_log_format_words[];

/** Call it before other threads start. */
void q8_log_set_format(q8_log_format format);

/**
 * From now on logging never waits for standard error; lines that find no room are dropped and
 * counted. Call it before other threads start, and q8_log_flush() before the process ends.
 */
void q8_log_start_queue(void);

/** Waits for queued lines to be written, but for no longer than two seconds. */
void q8_log_flush(void);

/** Control characters are escaped, so the arguments may come from clients. */
void q8_log(q8_log_level level, const char *format, ...) Q8_PRINTF(2);

/** A text, or else a number. */
typedef struct {
    const char *name; /* NULL leaves the field out */
    const char *text;
    double number;
} q8_log_field;

/** Left out if `text` is NULL. */
static inline q8_log_field q8_text_field(const char *name, const char *text)
{
    return (q8_log_field){.name = text ? name : NULL, .text = text};
}

static inline q8_log_field q8_number_field(const char *name, double number, bool is_known)
{
    return (q8_log_field){.name = is_known ? name : NULL, .number = number};
}

/** Logs a message with fields: members in JSON, and NAME=VALUE in text. */
void q8_log_fields(q8_log_level level, const char *message, const q8_log_field *fields,
                   size_t count);
