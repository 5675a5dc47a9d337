#include "proto/json/print.h"

#include <math.h>

#include "proto/base/bytes.h"
#include "proto/json/decimal.h"

enum {
    BLOCK = 64,
    MANTISSA_BITS = 23,
    FLOAT_BIAS = 127,
    DOUBLE_BIAS = 1023,
    INFINITY_BITS = 0xFF << MANTISSA_BITS,
    EIGHT_DIGITS = 100000000,
    /* Numbers from 0.0001 to 99999999 are printed without an exponent. */
    LOWEST_PLAIN_EXPONENT = -4,
    HIGHEST_PLAIN_EXPONENT = 7,
};

static char *put(char *out, const char *text, size_t length)
{
    memcpy(out, text, length);
    return out + length;
}

static void put_digits(char *out, uint64_t values)
{
    values |= Q8_EACH_BYTE('0');
    memcpy(out, &values, sizeof values);
}

/* Splits a number into eight digit values, the first in the lowest byte: fours, pairs, digits. */
static inline uint64_t split_digits(uint32_t number)
{
    const uint64_t fours = number / 10000 | (uint64_t)(number % 10000) << 32;
    const uint64_t hundreds = (fours * 10486 >> 20) & UINT64_C(0x0000007F0000007F);
    const uint64_t pairs = hundreds | (fours - hundreds * 100) << 16;
    const uint64_t tens = (pairs * 103 >> 10) & UINT64_C(0x000F000F000F000F);
    return tens | (pairs - tens * 10) << 8;
}

static inline char *put_short_number(char *out, uint32_t number)
{
    const uint64_t digits = split_digits(number);
    const int zeros = __builtin_ctzll(digits | UINT64_C(1) << 56) / 8;
    put_digits(out, digits >> 8 * zeros);
    return out + 8 - zeros;
}

static char *put_number(char *out, uint64_t number)
{
    if (number < EIGHT_DIGITS)
        return put_short_number(out, (uint32_t)number);
    out = put_number(out, number / EIGHT_DIGITS);
    put_digits(out, split_digits((uint32_t)(number % EIGHT_DIGITS)));
    return out + 8;
}

char *q8_print_integer(char *out, int64_t value)
{
    *out = '-';
    return put_number(out + (value < 0), value < 0 ? -(uint64_t)value : (uint64_t)value);
}

char *q8_print_dims(char *out, const q8_shape *shape, const char *separator)
{
    for (int axis = 0; axis < shape->rank; axis++)
        out = put_number(axis ? stpcpy(out, separator) : out, shape->dims[axis]);
    return out;
}

/*
 * Floats go through four short loops, a block at a time. One long loop would be twice as slow: each
 * step waits for the one before, and the middle two could not be turned into vector code.
 */
typedef struct {
    double scaled[BLOCK];    /* the magnitude, in units of its last digit */
    double reach[BLOCK];     /* how far from that a decimal still identifies the float */
    int32_t exponent[BLOCK]; /* of ten, for the first digit */
    uint32_t digits[BLOCK];  /* nine of them, the first not 0 */
    uint32_t first[BLOCK];
    uint16_t rest[4 * BLOCK]; /* the values of the other eight, a byte each */
} block;

static uint32_t bits_of(const float *value)
{
    return (uint32_t)q8_load(value, sizeof *value);
}

static double power_of_two(int exponent)
{
    const uint64_t bits = (uint64_t)(exponent + DOUBLE_BIAS) << 52;
    double power;
    memcpy(&power, &bits, sizeof power);
    return power;
}

/* Scales each float so that the gap to its nearer neighbour is between 1 and 10. */
static void scale_block(const float *values, size_t count, block *numbers)
{
    for (size_t i = 0; i < count; i++) {
        const uint32_t below = (bits_of(&values[i]) & INT32_MAX) - 1;
        const bool has_digits = below < INFINITY_BITS - 1; /* for the others, 2 stands in */
        const int biased = has_digits ? (int)(below >> MANTISSA_BITS) : FLOAT_BIAS;
        const int gap_log2 = biased + !biased - FLOAT_BIAS - MANTISSA_BITS;
        const int gap_log10 = gap_log2 * 78913 >> 18; /* times log10(2), rounded down */
        const double scale = q8_power_of_ten(-gap_log10);
        numbers->scaled[i] = (has_digits ? fabsf(values[i]) : 2) * scale;
        numbers->reach[i] = power_of_two(gap_log2) * scale * 0.499999;
        numbers->exponent[i] = gap_log10 + 8;
    }
}

/* The nearest whole number is within reach. So is at most one multiple of ten, which is shorter. */
static void round_block(size_t count, block *numbers)
{
    const double to_whole = 0x1p52; /* adding this rounds a fraction away */
    uint32_t is_any_short = 0;
    for (size_t i = 0; i < count; i++) {
        const double scaled = numbers->scaled[i];
        const double rounder = (scaled * 0.1 + to_whole - to_whole) * 10;
        const double chosen = fabs(scaled - rounder) < numbers->reach[i] ? rounder : scaled;
        numbers->digits[i] = (uint32_t)(int32_t)(chosen + 0.5);
    }
    for (size_t i = 0; i < count; i++) {
        int32_t digits = (int32_t)numbers->digits[i];
        for (int round = 0; round < 2; round++) {
            const int32_t is_short = -(digits < EIGHT_DIGITS);
            digits += (digits & is_short) * 9;
            numbers->exponent[i] += is_short;
        }
        numbers->digits[i] = (uint32_t)digits;
        is_any_short |= digits < EIGHT_DIGITS;
    }
    for (size_t i = 0; is_any_short && i < count; i++) /* only subnormals are this short */
        for (; numbers->digits[i] < EIGHT_DIGITS; numbers->exponent[i]--)
            numbers->digits[i] *= 10;
}

static void split_block(size_t count, block *numbers)
{
    uint16_t fours[2 * BLOCK];
    for (size_t i = 0; i < count; i++) {
        const uint32_t five = numbers->digits[i] / 10000;
        numbers->first[i] = five / 10000;
        fours[2 * i] = (uint16_t)(five - numbers->first[i] * 10000);
        fours[2 * i + 1] = (uint16_t)(numbers->digits[i] - five * 10000);
    }
    uint16_t *pairs = numbers->rest;
    for (size_t i = 0; i < 2 * count; i++) {
        pairs[2 * i] = fours[i] / 100;
        pairs[2 * i + 1] = fours[i] % 100;
    }
    for (size_t i = 0; i < 4 * count; i++)
        pairs[i] = (uint16_t)(pairs[i] / 10 | pairs[i] % 10 << 8);
}

/* Later stores overwrite earlier ones, so that one sequence places the point anywhere. */
static inline char *put_plain(char *out, uint32_t first, uint64_t rest, ptrdiff_t exponent)
{
    const ptrdiff_t length =
        1 + (ptrdiff_t)((63U - (unsigned)__builtin_clzll(rest << 4 | 1) + 4) / 8);
    const ptrdiff_t is_small = exponent < 0;
    const ptrdiff_t zeros = -exponent & -is_small;
    const ptrdiff_t point = exponent + zeros + 1;
    out[0] = '0';
    put_digits(out + 1, rest & (uint64_t)(is_small - 1));
    out[zeros + is_small] = (char)('0' + first);
    out[point] = '.';
    put_digits(out + point + 1 + zeros, rest >> 8 * (point - 1));
    return out + (zeros + length > point ? zeros + length + 1 : point);
}

static inline char *put_float(char *out, uint32_t bits, const block *numbers, size_t i)
{
    if ((bits & INT32_MAX) >= INFINITY_BITS)
        return put(out, "null", 4);
    if ((bits & INT32_MAX) == 0) /* Python reads "-0" as an integer, which has no sign of zero. */
        return bits ? put(out, "-0.0", 4) : put(out, "0", 1);
    *out = '-';
    out += bits >> 31;
    const uint64_t rest = q8_load(&numbers->rest[4 * i], 8);
    const int exponent = numbers->exponent[i];
    if (exponent >= LOWEST_PLAIN_EXPONENT && exponent <= HIGHEST_PLAIN_EXPONENT)
        return put_plain(out, numbers->first[i], rest, exponent);
    out = put_plain(out, numbers->first[i], rest, 0);
    *out = 'e';
    return q8_print_integer(out + 1, exponent);
}

char *q8_print_floats(char *out, const float *values, size_t count)
{
    for (size_t size; count; count -= size, values += size) {
        block numbers;
        size = q8_min(count, BLOCK);
        scale_block(values, size, &numbers);
        round_block(size, &numbers);
        split_block(size, &numbers);
        for (size_t i = 0; i < size; i++) {
            out = put_float(out, bits_of(&values[i]), &numbers, i);
            *out++ = ',';
        }
    }
    return out;
}
