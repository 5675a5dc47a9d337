/*
 * Usual JSON numbers, read eight digits at a time. Each function returns the end of the number, or
 * NULL to leave it to decimal.h: when it is unusual, invalid or too close to call.
 */
#ifndef Q8_DECIMAL_QUICK_H
#define Q8_DECIMAL_QUICK_H

#include <float.h>

#include "proto/formats/bytes.h"
#include "proto/formats/decimal.h"

/** This many bytes from the start of the number must be readable. */
enum { Q8_QUICK_READ_BYTES = 48 };

typedef struct {
    uint64_t values; /* each byte less '0' */
    uint64_t stops;  /* its lowest set bit is the top bit of the first byte that is no digit */
} q8_digit_word;

static inline q8_digit_word q8_digit_word_at(const char *at)
{
    const uint64_t values = q8_load(at, 8) ^ Q8_EACH_BYTE('0');
    return (q8_digit_word){values, ((values + Q8_EACH_BYTE(0x76)) | values) & Q8_EACH_BYTE(0x80)};
}

/** The number of leading digits, with seven standing for eight as well. */
static inline unsigned q8_digit_word_length(q8_digit_word word)
{
    return (unsigned)__builtin_ctzll(word.stops | UINT64_C(1) << 63) / 8;
}

/** The values of the leading digits, with zeros after them. */
static inline uint64_t q8_digit_word_leading(q8_digit_word word)
{
    return word.values & (((word.stops & -word.stops) >> 7) - 1);
}

/** Joins eight digit values, the first in the lowest byte: into pairs, then fours, then all. */
static inline uint64_t q8_join_digits(uint64_t values)
{
    values = (values * (1 + (10 << 8)) >> 8) & UINT64_C(0x00FF00FF00FF00FF);
    values = (values * (1 + (100 << 16)) >> 16) & UINT64_C(0x0000FFFF0000FFFF);
    return values * (1 + (UINT64_C(10000) << 32)) >> 32;
}

/** Reads one to seven digits with no needless zero in front. */
static inline const char *q8_quick_digits(const char *at, int64_t *out)
{
    const q8_digit_word word = q8_digit_word_at(at);
    const unsigned length = q8_digit_word_length(word);
    if (!word.stops || !length || ((*at == '0') & (length > 1)))
        return NULL;
    *out = (int64_t)q8_join_digits(word.values << (64 - 8 * length));
    return at + length;
}

static inline const char *q8_quick_integer(const char *at, int64_t *out)
{
    const int64_t is_negative = *at == '-';
    int64_t magnitude = 0;
    at = q8_quick_digits(at + is_negative, &magnitude);
    *out = (magnitude ^ -is_negative) + is_negative;
    return !at || *at == '.' || (*at | 0x20) == 'e' ? NULL : at;
}

/**
 * Reads up to 23 digits after a point, with no branch on how many there are. The first 16 go to
 * `*sixteenths`, in units of 1e-16.
 */
static inline const char *q8_quick_fraction(const char *at, int64_t *sixteenths)
{
    const q8_digit_word first = q8_digit_word_at(at);
    const q8_digit_word second = q8_digit_word_at(at + 8);
    const q8_digit_word third = q8_digit_word_at(at + 16);
    const uint64_t has_second = -(uint64_t)(first.stops == 0);
    const uint64_t has_third = -(uint64_t)((first.stops | second.stops) == 0);
    *sixteenths = (int64_t)(q8_join_digits(q8_digit_word_leading(first)) * 100000000 +
                            q8_join_digits(q8_digit_word_leading(second) & has_second));
    const uint64_t length = q8_digit_word_length(first) +
                            ((q8_digit_word_length(second) + 1) & has_second) +
                            ((q8_digit_word_length(third) + 1) & has_third);
    return length && !q8_is_digit(at[length]) ? at + length : NULL;
}

/** Reads what follows an "e", and gives that power of ten. */
static inline const char *q8_quick_exponent(const char *at, double *power)
{
    const bool is_negative = *at == '-';
    at += is_negative | (*at == '+');
    if (!q8_is_digit(*at))
        return NULL;
    int exponent = *at++ - '0';
    if (q8_is_digit(*at))
        exponent = exponent * 10 + (*at++ - '0');
    if (q8_is_digit(*at) || exponent > Q8_MAX_POWER_OF_TEN)
        return NULL;
    *power = q8_power_of_ten(is_negative ? -exponent : exponent);
    return at;
}

/**
 * Brackets the number between two doubles, wide enough for every rounding on the way and for the
 * digits left out. If both round to one float, so does the number.
 */
static inline const char *q8_quick_float(const char *at, float *out)
{
    const uint32_t is_negative = *at == '-';
    at += is_negative;
    int64_t whole = *at - '0';
    at = q8_is_digit(*at) && at[1] == '.' ? at + 1 : q8_quick_digits(at, &whole);
    if (!at)
        return NULL;
    double low = (double)whole;
    double high = low;
    if (*at == '.') {
        int64_t fraction;
        const char *digits = at + 1;
        at = q8_quick_fraction(digits, &fraction);
        if (!at)
            return NULL;
        low += (double)fraction * 1e-16;
        high += (double)(fraction + (at - digits > 16)) * 1e-16;
    }
    if ((*at | 0x20) == 'e') {
        double power;
        at = q8_quick_exponent(at + 1, &power);
        if (!at)
            return NULL;
        low *= power;
        high *= power;
    }
    const float rounded = (float)(high * (1 + 0x1p-49));
    if (rounded > (float)(low * (1 - 0x1p-49)) || rounded > FLT_MAX)
        return NULL;
    const uint32_t bits = (uint32_t)q8_load(&rounded, sizeof rounded) | is_negative << 31;
    memcpy(out, &bits, sizeof bits);
    return at;
}

#endif
