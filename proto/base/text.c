#include "proto/base/text.h"

#include <unistd.h>

#include "proto/base/slicing.h"

enum { BYTE_ORDER_MARK = 0xFEFF, HIGH_SURROGATE = 0xD800, PIECE_UNITS = 8 << 10 };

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

static q8_status transcode_increment(void *context, bool *is_done, q8_error *err)
{
    transcoding *self = context;
    uint16_t units[PIECE_UNITS];
    uint8_t utf8[3 * PIECE_UNITS];
    const char *from = (const char *)self->text.data + self->read;
    size_t count = q8_min(PIECE_UNITS, (self->text.size - self->read) / 2);
    if (self->is_big_endian)
        swab(from, units, (ssize_t)count * 2);
    else
        memcpy(units, from, count * 2);
    if (count == PIECE_UNITS && (units[count - 1] & 0xFC00) == HIGH_SURROGATE)
        count--; /* a pair stays together */
    size_t size = sizeof utf8;
    if (!u16_to_u8(units, count, utf8, &size))
        return q8_fail(err, Q8_EMALFORMED, "the UTF-16 text has half a surrogate pair at byte %zu",
                       self->read + 2 * (size_t)(u16_check(units, count) - units));
    if (self->utf8)
        memcpy(self->utf8 + self->written, utf8, size);
    self->read += count * 2;
    self->written += size;
    *is_done = self->read == self->text.size && self->utf8;
    if (self->read < self->text.size || *is_done)
        return Q8_OK;
    self->utf8 = q8_alloc(self->arena, self->written, err);
    *self->out = (q8_bytes){self->utf8, self->written};
    self->read = self->written = 0;
    return self->utf8 ? Q8_OK : q8_failure(err);
}

static q8_status hand_on(void *context, q8_error *err)
{
    const transcoding *self = context;
    return self->then(self->context, err);
}

q8_status q8_utf16_to_utf8(q8_passes *passes, q8_bytes text, q8_bytes *out, q8_stage_fn *then,
                           void *context, q8_error *err)
{
    if (text.size % 2)
        return q8_fail(err, Q8_EMALFORMED,
                       "the body starts like UTF-16 text, but has an odd number of bytes; "
                       "send files with curl --data-binary, since -d changes them");
    transcoding *self = q8_alloc(passes->arena, sizeof *self, err);
    Q8_TRY_ALLOC(self, err);
    const unsigned char first = *(const unsigned char *)text.data;
    *self = (transcoding){.arena = passes->arena,
                          .text = text,
                          .is_big_endian = first == 0 || first == BYTE_ORDER_MARK >> 8,
                          .out = out,
                          .then = then,
                          .context = context};
    const size_t increments = 2 * q8_ceil_div(text.size / 2, PIECE_UNITS);
    return q8_run_increments(passes,
                             (q8_incremental){transcode_increment, hand_on, self, increments}, err);
}
