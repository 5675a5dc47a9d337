#include "server/base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "proto/json/write.h"
#include "server/base/log_queue.h"

enum { LONGEST_MESSAGE = 1024, STAMP_BYTES = 40 };

const q8_word q8_log_format_words[] = {{"text", Q8_LOG_TEXT}, {"json", Q8_LOG_JSON}, {0}};

static const char *const level_names[] = {"info", "warning", "error"};
static q8_log_format chosen_format;

void q8_log_set_format(q8_log_format format)
{
    chosen_format = format;
}

static bool needs_quotes(const char *text)
{
    const char *c = text;
    while (*c > ' ' && *c <= '~' && *c != '"' && *c != '=')
        c++;
    return *c || c == text;
}

static const char *stamp_now(char stamp[STAMP_BYTES])
{
    struct timespec now;
    struct tm utc;
    clock_gettime(CLOCK_REALTIME, &now);
    const size_t used = strftime(stamp, STAMP_BYTES, "%FT%T", gmtime_r(&now.tv_sec, &utc));
    snprintf(stamp + used, STAMP_BYTES - used, ".%03dZ", (int)(now.tv_nsec / 1000000));
    return stamp;
}

static void write_message(q8_json *line, q8_log_level level, const char *message)
{
    if (chosen_format == Q8_LOG_JSON) {
        char stamp[STAMP_BYTES];
        q8_json_object(line, NULL);
        q8_json_string(line, "time", stamp_now(stamp));
        q8_json_string(line, "level", level_names[level]);
        q8_json_string(line, "message", message);
        return;
    }
    if (level != Q8_INFO)
        q8_output_printf(line->out, "%s: ", level_names[level]);
    for (const char *c = message; *c; c++)
        if ((unsigned char)*c < ' ' || *c == '\x7f')
            q8_output_printf(line->out, "\\x%02x", *c);
        else
            q8_output_bytes(line->out, c, 1);
}

static void write_field(q8_json *line, const q8_log_field *field)
{
    if (chosen_format == Q8_LOG_JSON)
        q8_json_item(line, field->name);
    else
        q8_output_printf(line->out, " %s=", field->name);
    if (!field->text)
        q8_output_printf(line->out, "%.15g", field->number);
    else if (chosen_format == Q8_LOG_JSON || needs_quotes(field->text))
        q8_output_json_string(line->out, field->text);
    else
        q8_output_text(line->out, field->text);
}

void q8_log(q8_log_level level, const char *format, ...)
{
    char message[LONGEST_MESSAGE];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    q8_log_fields(level, message, NULL, 0);
}

void q8_log_fields(q8_log_level level, const char *message, const q8_log_field *fields,
                   size_t count)
{
    q8_arena arena = {0};
    q8_output out = {.arena = &arena};
    q8_json line = {.out = &out};
    write_message(&line, level, message);
    for (size_t i = 0; i < count; i++) {
        if (fields[i].name)
            write_field(&line, &fields[i]);
    }
    q8_error err;
    const char *text = q8_json_finish(&line, &err) == Q8_OK ? q8_output_join(&out, &err) : NULL;
    if (!text)
        text = "error: out of memory while logging\n";
    q8_log_queue_add(text, strlen(text));
    q8_arena_release(&arena);
}

/* It allocates nothing, so that the count cannot be lost too. */
static void print_loss(char *line, size_t size, size_t count)
{
    static const char message[] = "standard error did not take every line of the log";
    char stamp[STAMP_BYTES];
    if (chosen_format == Q8_LOG_JSON)
        snprintf(line, size,
                 "{\"time\": \"%s\", \"level\": \"warning\", \"message\": \"%s\", "
                 "\"dropped_lines\": %zu}\n",
                 stamp_now(stamp), message, count);
    else
        snprintf(line, size, "warning: %s dropped_lines=%zu\n", message, count);
}

void q8_log_start_queue(void)
{
    q8_log_queue_start(print_loss);
}

void q8_log_flush(void)
{
    q8_log_queue_flush();
}
