#include "server/base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "proto/base/output.h"
#include "server/base/log_queue.h"

enum { LONGEST_MESSAGE = 1024, LONGEST_JSON_START = 128 };

const q8_word q8_log_format_words[] = {{"text", Q8_LOG_TEXT}, {"json", Q8_LOG_JSON}, {0}};

static const char *const level_names[] = {"info", "warning", "error"};
static q8_log_format chosen_format;

void q8_log_set_format(q8_log_format format)
{
    chosen_format = format;
}

static void write_text(q8_output *line, q8_log_level level, const char *message)
{
    if (level != Q8_INFO)
        q8_output_printf(line, "%s: ", level_names[level]);
    for (const char *c = message; *c; c++) {
        if ((unsigned char)*c < ' ' || *c == '\x7f')
            q8_output_printf(line, "\\x%02x", *c);
        else
            q8_output_bytes(line, c, 1);
    }
}

/* All of a JSON line that comes before its message. */
static void print_json_start(char *out, size_t size, q8_log_level level)
{
    struct timespec now;
    struct tm utc;
    char stamp[32];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(stamp, sizeof stamp, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &utc));
    snprintf(out, size, "{\"time\": \"%s.%03dZ\", \"level\": \"%s\", \"message\": ", stamp,
             (int)(now.tv_nsec / 1000000), level_names[level]);
}

static void write_json(q8_output *line, q8_log_level level, const char *message)
{
    char start[LONGEST_JSON_START];
    print_json_start(start, sizeof start, level);
    q8_output_text(line, start);
    q8_output_json_string(line, message);
}

static bool needs_quotes(const char *text)
{
    const char *c = text;
    while (*c > ' ' && *c <= '~' && *c != '"' && *c != '=')
        c++;
    return *c || c == text;
}

static void write_field(q8_output *line, const q8_log_field *field)
{
    const bool is_json = chosen_format == Q8_LOG_JSON;
    q8_output_printf(line, is_json ? ", \"%s\": " : " %s=", field->name);
    if (!field->text)
        q8_output_printf(line, "%.15g", field->number);
    else if (is_json || needs_quotes(field->text))
        q8_output_json_string(line, field->text);
    else
        q8_output_text(line, field->text);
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
    q8_output line = {.arena = &arena};
    (chosen_format == Q8_LOG_JSON ? write_json : write_text)(&line, level, message);
    for (size_t i = 0; i < count; i++) {
        if (fields[i].name)
            write_field(&line, &fields[i]);
    }
    q8_output_text(&line, chosen_format == Q8_LOG_JSON ? "}\n" : "\n");
    q8_error err;
    const char *text = q8_output_join(&line, &err);
    if (!text)
        text = "error: out of memory while logging\n";
    q8_log_queue_add(text, strlen(text));
    q8_arena_release(&arena);
}

/* It allocates nothing, so that the count cannot be lost too. */
static void print_loss(char *line, size_t size, size_t count)
{
    static const char message[] = "standard error did not take every line of the log";
    if (chosen_format == Q8_LOG_JSON) {
        char start[LONGEST_JSON_START];
        print_json_start(start, sizeof start, Q8_WARNING);
        snprintf(line, size, "%s\"%s\", \"dropped_lines\": %zu}\n", start, message, count);
    } else {
        snprintf(line, size, "%s: %s dropped_lines=%zu\n", level_names[Q8_WARNING], message, count);
    }
}

void q8_log_start_queue(void)
{
    q8_log_queue_start(print_loss);
}

void q8_log_flush(void)
{
    q8_log_queue_flush();
}
