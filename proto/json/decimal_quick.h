/*
 * Usual JSON numbers, read eight digits at a time. Each function returns the end of the number, or
 * NULL to leave it to decimal.h: when it is unusual or invalid.
 */
#pragma once

#include "proto/base/bytes.h"
#include "proto/json/decimal.h"

#define Q8_ALWAYS_INLINE static inline __attribute__((always_inline))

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

/** The number of leading digits of a word that has a stop. */
static inline unsigned q8_digit_word_length(q8_digit_word word)
{
    return (unsigned)__builtin_ctzll(word.stops) / 8;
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
    const unsigned length = word.stops ? q8_digit_word_length(word) : 0;
    if (!length || ((*at == '0') & (length > 1)))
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

/** Reads what follows an "e", and multiplies `*factor` by that power of ten. */
static inline const char *q8_quick_exponent(const char *at, double *factor)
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
    *factor *= q8_power_of_ten(is_negative ? -exponent : exponent);
    return at;
}

enum {
    Q8_QUICK_BLOCK = 64,
    Q8_QUICK_DECIMALS = 16, /* are kept of each number */
    Q8_QUICK_LONGEST = 24,  /* decimals may be written */
};

/**
 * Floats that have been read but not rounded. Finding where a number ends holds up the next one,
 * so all else is put off and done for a block at a time, in vector code.
 */
typedef struct {
    uint8_t decimals[Q8_QUICK_BLOCK * Q8_QUICK_DECIMALS]; /* digit values, filled up with zeros */
    int32_t whole[Q8_QUICK_BLOCK];
    int32_t decimal_count[Q8_QUICK_BLOCK]; /* as written, so possibly more than were kept */
    double factor[Q8_QUICK_BLOCK];         /* the sign and the power of ten */
} q8_float_block;

/** Keeps the first of `count` decimals, at most Q8_QUICK_LONGEST. False unless all are digits. */
static inline bool q8_keep_decimals(const char *at, size_t count, uint8_t *out)
{
    static const uint64_t masks[6] = {UINT64_MAX, UINT64_MAX, UINT64_MAX};
    const char *mask = (const char *)masks + Q8_QUICK_LONGEST - count;
    uint64_t stops = 0;
    for (size_t i = 0; i < Q8_QUICK_LONGEST; i += 8) {
        const uint64_t values = (q8_load(at + i, 8) ^ Q8_EACH_BYTE('0')) & q8_load(mask + i, 8);
        stops |= (values + Q8_EACH_BYTE(0x76)) | values;
        if (i < Q8_QUICK_DECIMALS)
            memcpy(out + i, &values, sizeof values);
    }
    return !(stops & Q8_EACH_BYTE(0x80));
}

/** The digits in a row at `at`, up to Q8_QUICK_LONGEST. */
static inline size_t q8_count_digits(const char *at)
{
    for (size_t count = 0; count < Q8_QUICK_LONGEST; count += 8) {
        const q8_digit_word word = q8_digit_word_at(at + count);
        if (word.stops)
            return count + q8_digit_word_length(word);
    }
    return Q8_QUICK_LONGEST;
}

/** Decimals usually run up to the next comma, which is found sooner than they are counted. */
Q8_ALWAYS_INLINE const char *q8_quick_float(const char *at, q8_float_block *block, size_t index)
{
    static const double signs[] = {1, -1};
    const char *comma = memchr(at, ',', Q8_QUICK_LONGEST);
    const size_t is_negative = *at == '-';
    at += is_negative;
    int64_t whole = *at - '0';
    if (__builtin_expect(q8_is_digit(*at) && at[1] == '.', true))
        at++;
    else if (!(at = q8_quick_digits(at, &whole)))
        return NULL;
    block->whole[index] = (int32_t)whole;
    block->factor[index] = signs[is_negative];

    uint8_t *decimals = &block->decimals[index * Q8_QUICK_DECIMALS];
    const bool has_point = *at == '.';
    if (__builtin_expect(has_point && comma && comma > at + 1, true)) {
        block->decimal_count[index] = (int32_t)(comma - at - 1);
        if (__builtin_expect(q8_keep_decimals(at + 1, (size_t)(comma - at - 1), decimals), true))
            return comma;
    }
    at += has_point;
    const size_t count = has_point ? q8_count_digits(at) : 0;
    block->decimal_count[index] = (int32_t)count;
    q8_keep_decimals(at, count, decimals);
    at += count;
    if ((has_point && !count) || q8_is_digit(*at))
        return NULL;
    return (*at | 0x20) == 'e' ? q8_quick_exponent(at + 1, &block->factor[index]) : at;
}

/** Rounds correctly, or gives what is not finite for a number that is too close to call. */
void q8_round_floats(const q8_float_block *block, size_t count, float *out);
