#include "proto/json/decimal.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/base/bytes.h"

const double q8_powers_of_ten[] = {
    1e-49, 1e-48, 1e-47, 1e-46, 1e-45, 1e-44, 1e-43, 1e-42, 1e-41, 1e-40, 1e-39, 1e-38, 1e-37,
    1e-36, 1e-35, 1e-34, 1e-33, 1e-32, 1e-31, 1e-30, 1e-29, 1e-28, 1e-27, 1e-26, 1e-25, 1e-24,
    1e-23, 1e-22, 1e-21, 1e-20, 1e-19, 1e-18, 1e-17, 1e-16, 1e-15, 1e-14, 1e-13, 1e-12, 1e-11,
    1e-10, 1e-9,  1e-8,  1e-7,  1e-6,  1e-5,  1e-4,  1e-3,  1e-2,  1e-1,  1e0,   1e1,   1e2,
    1e3,   1e4,   1e5,   1e6,   1e7,   1e8,   1e9,   1e10,  1e11,  1e12,  1e13,  1e14,  1e15,
    1e16,  1e17,  1e18,  1e19,  1e20,  1e21,  1e22,  1e23,  1e24,  1e25,  1e26,  1e27,  1e28,
    1e29,  1e30,  1e31,  1e32,  1e33,  1e34,  1e35,  1e36,  1e37,  1e38,  1e39,  1e40,  1e41,
    1e42,  1e43,  1e44,  1e45,  1e46,  1e47,  1e48,  1e49,
};

enum {
    /* No midpoint between two floats has more digits, so later ones only break ties. */
    DECISIVE_DIGITS = 120,
    INT64_DIGITS = 19,
    QUOTED_BYTES = 40,
};

/* Larger than any text is long, so that capping an exponent here changes no result. */
static const int64_t exponent_cap = INT64_C(1) << 56;

static size_t count_digits(const char *at, const char *end)
{
    const char *start = at;
    while (at < end && q8_is_digit(*at))
        at++;
    return (size_t)(at - start);
}

static bool read_word(const char *at, const char *end, const char *word, q8_decimal_kind kind,
                      q8_decimal *out)
{
    if (!q8_starts_with(at, (size_t)(end - at), word))
        return false;
    out->kind = kind;
    out->end = at + strlen(word);
    return true;
}

static bool read_exponent(const char *at, const char *end, q8_decimal *out)
{
    const bool is_negative = at < end && *at == '-';
    at += at < end && (*at == '-' || *at == '+');
    const size_t digits = count_digits(at, end);
    for (size_t i = 0; i < digits && out->exponent < exponent_cap; i++)
        out->exponent = out->exponent * 10 + (at[i] - '0');
    out->exponent = is_negative ? -out->exponent : out->exponent;
    out->end = at + digits;
    return digits > 0;
}

bool q8_decimal_read(const char *text, const char *end, q8_decimal *out)
{
    *out = (q8_decimal){.text = text, .is_negative = text < end && *text == '-'};
    const char *at = out->whole = text + out->is_negative;
    out->whole_digits = count_digits(at, end);
    if (!out->whole_digits)
        return read_word(at, end, "Infinity", Q8_DECIMAL_INFINITE, out) ||
               read_word(text, end, "NaN", Q8_DECIMAL_NAN, out);
    if (*at == '0' && out->whole_digits > 1)
        return false;
    at += out->whole_digits;
    if (at < end && *at == '.') {
        out->fraction = at + 1;
        out->fraction_digits = count_digits(out->fraction, end);
        if (!out->fraction_digits)
            return false;
        at = out->fraction + out->fraction_digits;
    }
    out->end = at;
    return at == end || (*at != 'e' && *at != 'E') || read_exponent(at + 1, end, out);
}

static char digit_at(const q8_decimal *number, size_t index)
{
    const size_t whole = number->whole_digits;
    return *(index < whole ? number->whole + index : number->fraction + (index - whole));
}

/* The digits from the first to the last that is not 0, and the power of ten of the last. */
typedef struct {
    size_t first, count;
    int64_t exponent;
} digit_span;

static digit_span significant_digits(const q8_decimal *number)
{
    size_t first = 0;
    size_t end = number->whole_digits + number->fraction_digits;
    while (first < end && digit_at(number, first) == '0')
        first++;
    while (first < end && digit_at(number, end - 1) == '0')
        end--;
    const int64_t exponent = number->exponent + (int64_t)number->whole_digits - (int64_t)end;
    return (digit_span){first, end - first, first < end ? exponent : 0};
}

typedef struct {
    char text[QUOTED_BYTES + sizeof "..."];
} quotation;

static quotation quote(const q8_decimal *number)
{
    quotation out;
    const size_t length = (size_t)(number->end - number->text);
    snprintf(out.text, sizeof out.text, "%.*s%s", (int)q8_min(length, QUOTED_BYTES), number->text,
             length > QUOTED_BYTES ? "..." : "");
    return out;
}

/* strtof() gets a bounded text with a NUL, and no decimal point for a locale to misread. */
static float round_magnitude(const q8_decimal *number)
{
    const digit_span digits = significant_digits(number);
    const size_t kept = q8_min(digits.count, DECISIVE_DIGITS);
    char text[DECISIVE_DIGITS + sizeof "1e-9223372036854775808"];
    for (size_t i = 0; i < kept; i++)
        text[i] = digit_at(number, digits.first + i);
    snprintf(text + kept, sizeof text - kept, "%de%" PRId64, kept < digits.count,
             digits.exponent + (int64_t)(digits.count - kept) - 1);
    return strtof(text, NULL);
}

q8_status q8_decimal_float(const q8_decimal *number, float *out, q8_error *err)
{
    float magnitude = number->kind == Q8_DECIMAL_NAN ? NAN : INFINITY;
    if (number->kind == Q8_DECIMAL_FINITE) {
        magnitude = round_magnitude(number);
        if (isinf(magnitude))
            return q8_fail(err, Q8_EOVERFLOW, "%s does not fit float32", quote(number).text);
    }
    *out = number->is_negative ? -magnitude : magnitude;
    return Q8_OK;
}

static bool fits_int64(const q8_decimal *number, digit_span digits, int64_t *out)
{
    if ((int64_t)digits.count + digits.exponent > INT64_DIGITS)
        return false;
    uint64_t magnitude = 0;
    for (size_t i = 0; i < digits.count; i++)
        magnitude = magnitude * 10 + (uint64_t)(digit_at(number, digits.first + i) - '0');
    for (int64_t i = 0; i < digits.exponent; i++)
        magnitude *= 10;
    return !__builtin_mul_overflow(magnitude, number->is_negative ? -1 : 1, out);
}

q8_status q8_decimal_integer(const q8_decimal *number, int64_t min, int64_t max, int64_t *out,
                             q8_error *err)
{
    const digit_span digits = significant_digits(number);
    if (number->kind != Q8_DECIMAL_FINITE || digits.exponent < 0)
        return q8_fail(err, Q8_ETYPE, "%s is not a whole number", quote(number).text);
    if (!fits_int64(number, digits, out) || *out < min || *out > max)
        return q8_fail(err, Q8_EOVERFLOW, "%s is outside the range %" PRId64 " to %" PRId64,
                       quote(number).text, min, max);
    return Q8_OK;
}
