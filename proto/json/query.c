/* Query strings to values. */
#include "proto/base/bytes.h"
#include "proto/base/text.h"
#include "proto/base/value.h"
#include "proto/json/decimal.h"
#include "proto/json/read.h"

static int hex_value(char c)
{
    const int lower = c | 0x20;
    return q8_is_digit(c) ? c - '0' : lower >= 'a' && lower <= 'f' ? lower - 'a' + 10 : -1;
}

q8_status q8_percent_decode(q8_arena *arena, const char *text, size_t length, bool plus_is_space,
                            char **out, q8_error *err)
{
    char *decoded = q8_alloc(arena, q8_size_add(length, 1), err);
    Q8_TRY_ALLOC(decoded, err);
    const int shown = (int)q8_min(length, 64);
    size_t size = 0;
    for (size_t i = 0; i < length; i++) {
        int byte = plus_is_space && text[i] == '+' ? ' ' : text[i];
        if (byte == '%') {
            if (length - i < 3 || hex_value(text[i + 1]) < 0 || hex_value(text[i + 2]) < 0)
                return q8_fail(err, Q8_EMALFORMED,
                               "'%.*s' has a %% without two hexadecimal digits; write %% as %%25",
                               shown, text);
            byte = hex_value(text[i + 1]) * 16 + hex_value(text[i + 2]);
            i += 2;
        }
        decoded[size++] = (char)byte;
    }
    decoded[size] = '\0';
    if (strlen(decoded) != size || !q8_is_utf8(decoded))
        return q8_fail(err, Q8_EMALFORMED, "'%.*s' must decode to UTF-8 text without NUL", shown,
                       text);
    *out = decoded;
    return Q8_OK;
}

/* How many comma-separated numbers the text is; 0 if it is anything else. */
static size_t count_numbers(const char *text)
{
    const char *end = text + strlen(text);
    for (size_t count = 1;; count++) {
        q8_decimal number;
        if (!q8_decimal_read(q8_skip_space(text, end), end, &number))
            return 0;
        if (*number.end != ',')
            return number.end == end ? count : 0;
        text = number.end + 1;
    }
}

q8_status q8_value_from_query(q8_arena *arena, const char *text, q8_value *out, q8_error *err)
{
    const size_t numbers = count_numbers(text);
    if (numbers || *text == '[' || *text == '{') {
        const char *json = numbers > 1 ? q8_sprintf(arena, err, "[%s]", text) : text;
        Q8_TRY_ALLOC(json, err);
        Q8_TRY(q8_read_json_text(arena, json, out, err));
    } else if (strcmp(text, "true") == 0 || strcmp(text, "false") == 0) {
        *out = (q8_value){.kind = Q8_VALUE_BOOL, .truth = *text == 't'};
    } else if (q8_is_utf8(text)) {
        *out = (q8_value){.kind = Q8_VALUE_STRING, .string = text};
    } else {
        return q8_fail(err, Q8_EMALFORMED, "the text is not UTF-8");
    }
    out->query_text = text;
    return Q8_OK;
}

static q8_status read_pair(q8_arena *arena, const char *pair, size_t length, q8_value *out,
                           q8_error *err)
{
    const size_t key_length = strcspn(pair, "=&");
    const size_t value_start = q8_min(key_length + 1, length);
    char *key = NULL;
    char *text = NULL;
    Q8_TRY_IN(q8_percent_decode(arena, pair, key_length, true, &key, err), err, "query");
    if (q8_percent_decode(arena, pair + value_start, length - value_start, true, &text, err) !=
            Q8_OK ||
        q8_value_from_query(arena, text, out, err) != Q8_OK)
        return q8_fail_in(err, "query parameter '%.64s'", key);
    out->key = key;
    return Q8_OK;
}

static const char *next_pair(const char *at)
{
    return at + strspn(at, "&");
}

q8_status q8_read_query(q8_arena *arena, const char *query, q8_value *out, q8_error *err)
{
    const char *first = next_pair(query ? query : "");
    size_t count = 0;
    for (const char *pair = first; *pair; pair = next_pair(pair + strcspn(pair, "&")))
        count++;
    Q8_TRY(q8_value_container(arena, Q8_VALUE_OBJECT, count, out, err));
    q8_value *item = out->items;
    for (const char *pair = first; *pair; pair = next_pair(pair + strcspn(pair, "&")))
        Q8_TRY(read_pair(arena, pair, strcspn(pair, "&"), item++, err));
    if (q8_index_members(arena, out, err) == Q8_OK)
        return Q8_OK;
    if (err->status == Q8_EMALFORMED)
        err->status = Q8_EINVAL;
    return q8_fail_in(err, "query");
}
