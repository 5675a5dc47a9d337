/* Binary vectors as texts: scikit-learn's classes_ may hold strings, numbers or booleans. */
#include <math.h>
#include <stdlib.h>

#include "proto/base/bytes.h"
#include "proto/base/text.h"
#include "proto/formats/binary.h"

enum { UTF32_BYTES = 4 };

/* NumPy pads each string with zeros to the width of the longest. */
static q8_status padded_text(q8_arena *arena, const q8_binary *binary, q8_bytes element,
                             bool is_utf32, const char **out, q8_error *err)
{
    char *text = q8_copy(arena, element.data, element.size, err);
    Q8_TRY_ALLOC(text, err);
    *out = text;
    if (!is_utf32)
        return q8_is_utf8(text) ? Q8_OK : q8_fail(err, Q8_EMALFORMED, "it is not UTF-8");
    for (size_t at = 0; at < element.size; at += UTF32_BYTES) {
        const uint32_t unit = (uint32_t)q8_load((const char *)element.data + at, UTF32_BYTES);
        const int length = u8_uctomb(
            (uint8_t *)text, binary->is_big_endian ? __builtin_bswap32(unit) : unit, UTF32_BYTES);
        if (length < 0)
            return q8_fail(err, Q8_EMALFORMED, "it is not Unicode");
        text += length;
    }
    *text = '\0';
    return Q8_OK;
}

static q8_status number_text(q8_arena *arena, const q8_binary *binary, size_t index,
                             const char **out, q8_error *err)
{
    const q8_binary element = q8_binary_slice(binary, index);
    const double value = q8_binary_first(&element);
    if (value != floor(value) || fabs(value) >= 0x1p53)
        return q8_fail(err, Q8_ETYPE, "%.9g is not a whole number below 2^53; save x.astype(str)",
                       value);
    if (binary->element == &q8_booleans)
        *out = value != 0 ? "true" : "false";
    else
        *out = q8_sprintf(arena, err, "%.0f", value);
    return *out ? Q8_OK : q8_failure(err);
}

q8_status q8_binary_strings(q8_arena *arena, const q8_binary *binary, q8_strings *out,
                            q8_error *err)
{
    const char *code = binary->type_name + strspn(binary->type_name, "<>|=");
    const bool is_text = !binary->element && (*code == 'U' || *code == 'S');
    if (!is_text && !binary->element)
        return q8_binary_check_type(binary, err);
    if (binary->shape.rank != 1 || binary->shape.dims[0] > Q8_MAX_JSON_VALUES)
        return q8_fail(err, Q8_ESHAPE, "has shape %s; expected a vector of at most %d items",
                       q8_shape_print(&binary->shape).text, Q8_MAX_JSON_VALUES);
    const size_t count = binary->shape.dims[0];
    const bool is_utf32 = *code == 'U';
    const size_t width =
        is_text ? q8_size_mul(strtoul(code + 1, NULL, 10), is_utf32 ? UTF32_BYTES : 1) : 0;
    if (is_text && q8_size_mul(count, width) != binary->size)
        return q8_fail(err, Q8_EMALFORMED, "%zu strings of type '%s' do not take %zu bytes", count,
                       binary->type_name, binary->size);
    const char **items = q8_alloc_zeroed(arena, count, sizeof *items, err);
    Q8_TRY_ALLOC(items, err);
    for (size_t i = 0; i < count; i++) {
        const q8_bytes element = {binary->data + i * width, width};
        const q8_status status = is_text
                                     ? padded_text(arena, binary, element, is_utf32, &items[i], err)
                                     : number_text(arena, binary, i, &items[i], err);
        if (status != Q8_OK)
            return q8_fail_in(err, "item %zu", i);
    }
    *out = (q8_strings){items, count};
    return Q8_OK;
}
