#include "proto/base/text.h"

#include "proto/base/bytes.h"
#include "proto/base/slicing.h"
#include "proto/formats/files.h"

enum {
    HIGH_SURROGATES = 0xD800,
    LOW_SURROGATES = 0xDC00,
    SURROGATES_END = 0xE000,
    BYTE_ORDER_MARK = 0xFEFF,
    LAST_CODE_POINT = 0x10FFFF,
    UTF16_STEP_BYTES = 64 << 10,
    EXCERPT_BYTES = 24,
};

static bool is_continuation(char byte)
{
    return (byte & 0xC0) == 0x80;
}

static bool is_surrogate(uint32_t code)
{
    return code >= HIGH_SURROGATES && code < SURROGATES_END;
}

static size_t encoded_length(uint32_t code)
{
    return 1U + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
}

size_t q8_utf8_length(const char *text)
{
    const unsigned char lead = (unsigned char)text[0];
    if (lead < 0x80)
        return 1;
    if (lead < 0xC0 || lead >= 0xF8)
        return 0;
    const size_t length = 2U + (lead >= 0xE0) + (lead >= 0xF0);
    uint32_t code = lead & (0x7FU >> length);
    for (size_t i = 1; i < length; i++) {
        if (!is_continuation(text[i]))
            return 0;
        code = code << 6 | (text[i] & 0x3F);
    }
    const bool is_valid =
        encoded_length(code) == length && code <= LAST_CODE_POINT && !is_surrogate(code);
    return is_valid ? length : 0;
}

bool q8_is_utf8(const char *text)
{
    for (size_t length; *text; text += length) {
        length = q8_utf8_length(text);
        if (!length)
            return false;
    }
    return true;
}

q8_bytes q8_skip_byte_order_mark(q8_bytes text)
{
    static const char mark[] = "\xEF\xBB\xBF";
    const size_t skipped = q8_starts_with(text.data, text.size, mark) ? strlen(mark) : 0;
    return (q8_bytes){(const char *)text.data + skipped, text.size - skipped};
}

bool q8_is_utf16(q8_bytes text)
{
    if (text.size < 2)
        return false;
    const uint16_t unit = (uint16_t)q8_load(text.data, 2);
    const uint16_t swapped = __builtin_bswap16(unit);
    return unit == BYTE_ORDER_MARK || swapped == BYTE_ORDER_MARK ||
           (unit && (unit < 0x80 || swapped < 0x80));
}

/* The text is read twice: to measure the result while `utf8` is NULL, and then to write it. */
typedef struct {
    q8_arena *arena;
    q8_bytes text;
    bool is_big_endian;
    size_t read, written;
    char *utf8;
    q8_bytes *out;
    q8_stage_fn *then;
    void *context;
} transcoding;

static uint32_t next_unit(transcoding *job)
{
    const uint16_t unit = (uint16_t)q8_load((const char *)job->text.data + job->read, 2);
    job->read += 2;
    return job->is_big_endian ? __builtin_bswap16(unit) : unit;
}

/* Gives a surrogate if one lacks its partner. */
static uint32_t next_code_point(transcoding *job)
{
    const uint32_t high = next_unit(job);
    if (high < HIGH_SURROGATES || high >= LOW_SURROGATES || job->read == job->text.size)
        return high;
    const uint32_t low = next_unit(job);
    if (low < LOW_SURROGATES || low >= SURROGATES_END)
        return high;
    return 0x10000 + ((high - HIGH_SURROGATES) << 10) + (low - LOW_SURROGATES);
}

size_t q8_utf8_encode(uint32_t code, char *out)
{
    if (code > LAST_CODE_POINT || is_surrogate(code))
        return 0;
    const size_t length = encoded_length(code);
    static const unsigned char lead_bits[] = {0, 0, 0xC0, 0xE0, 0xF0};
    for (size_t i = length - 1; i > 0; i--, code >>= 6)
        out[i] = (char)(0x80 | (code & 0x3F));
    out[0] = (char)(lead_bits[length] | code);
    return length;
}

static q8_status transcode_step(void *context, bool *is_done, q8_error *err)
{
    transcoding *job = context;
    const size_t stop = q8_min(job->read + UTF16_STEP_BYTES, job->text.size);
    while (job->read < stop) {
        const size_t offset = job->read;
        const uint32_t code = next_code_point(job);
        if (is_surrogate(code))
            return q8_fail(err, Q8_EMALFORMED,
                           "the UTF-16 text has half a surrogate pair at byte %zu", offset);
        if (job->utf8)
            q8_utf8_encode(code, job->utf8 + job->written);
        job->written += encoded_length(code);
    }
    if (job->read < job->text.size)
        return Q8_OK;
    *is_done = job->utf8 != NULL;
    if (*is_done)
        return Q8_OK;
    job->utf8 = q8_alloc(job->arena, job->written, err);
    *job->out = (q8_bytes){job->utf8, job->written};
    job->read = job->written = 0;
    return job->utf8 ? Q8_OK : q8_failure(err);
}

static q8_status hand_on(void *context, q8_error *err)
{
    const transcoding *job = context;
    return job->then(job->context, err);
}

q8_status q8_utf16_to_utf8(q8_work *work, q8_bytes text, q8_bytes *out, q8_stage_fn *then,
                           void *context, q8_error *err)
{
    if (text.size % 2)
        return q8_fail(err, Q8_EMALFORMED,
                       "the body starts like UTF-16 text, but has an odd number of bytes; "
                       "send files with curl --data-binary, since -d changes them");
    transcoding *job = q8_alloc(work->arena, sizeof *job, err);
    if (!job)
        return q8_failure(err);
    const unsigned char first = *(const unsigned char *)text.data;
    *job = (transcoding){.arena = work->arena,
                         .text = text,
                         .is_big_endian = first == 0 || first == BYTE_ORDER_MARK >> 8,
                         .out = out,
                         .then = then,
                         .context = context};
    const size_t steps = 2 * q8_ceil_div(text.size, UTF16_STEP_BYTES);
    return q8_step_through(work, (q8_stepper){transcode_step, hand_on, job, steps}, err);
}

void q8_error_syntax(q8_error *err, q8_bytes document, const char *at, const char *problem)
{
    const char *line = document.data;
    const char *end = line + document.size;
    size_t line_number = 1;
    for (const char *newline; (newline = memchr(line, '\n', (size_t)(at - line))); line_number++)
        line = newline + 1;
    const size_t column = (size_t)(at - line);

    char excerpt[EXCERPT_BYTES + 2];
    size_t length = 0;
    for (const char *c = at - q8_min(column, EXCERPT_BYTES); c <= at && c < end; c++)
        excerpt[length++] = (char)(*c >= ' ' && *c <= '~' ? *c : q8_is_space(*c) ? ' ' : '?');
    const char *advice = q8_syntax_advice(document, at);
    q8_error_set(err, Q8_EMALFORMED, "invalid JSON at line %zu, column %zu, near '%.*s': %s%s%s",
                 line_number, column + 1, (int)length, excerpt, problem, advice ? "; " : "",
                 advice ? advice : "");
}
