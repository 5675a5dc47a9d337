#include "proto/formats/print.h"

#include "proto/formats/bytes.h"
#include "proto/formats/decimal.h"

enum {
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

/* D.DDDDDDDD times ten to the `exponent`; the first of the nine digits is not 0. */
typedef struct {
    uint32_t digits;
    int exponent;
} scientific;

static inline double power_of_two(int exponent)
{
    const uint64_t bits = (uint64_t)(exponent + DOUBLE_BIAS) << 52;
    double power;
    memcpy(&power, &bits, sizeof power);
    return power;
}

/*
 * Scales the float so that the gap to its nearer neighbour is between 1 and 10. The nearest whole
 * number then identifies it. So does at most one multiple of ten, which is shorter.
 */
static inline scientific shortest_digits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    const int biased_below = (int)((bits - 1) >> MANTISSA_BITS);
    const int gap_log2 = biased_below + !biased_below - FLOAT_BIAS - MANTISSA_BITS;
    const int gap_log10 = gap_log2 * 78913 >> 18; /* times log10(2), rounded down */
    const double scale = q8_power_of_ten(-gap_log10);
    const double scaled = value * scale;
    const double reach = power_of_two(gap_log2) * scale * 0.499999;

    const int32_t nearest = (int32_t)(scaled + 0.5);
    const int32_t rounder = (int32_t)(scaled * 0.1 + 0.5) * 10;
    const int32_t is_close = __builtin_fabs(scaled - rounder) < reach;
    scientific number = {(uint32_t)(nearest + ((rounder - nearest) & -is_close)), gap_log10 + 8};

    static const uint32_t padding[] = {1, 10, 100};
    const int missing = (number.digits < EIGHT_DIGITS) + (number.digits < EIGHT_DIGITS / 10);
    number.digits *= padding[missing];
    number.exponent -= missing;
    for (; number.digits < EIGHT_DIGITS; number.exponent--) /* only subnormals are this short */
        number.digits *= 10;
    return number;
}

/* Later stores overwrite earlier ones, so that one sequence places the point anywhere. */
static inline char *put_plain(char *out, scientific number)
{
    const uint64_t rest = split_digits(number.digits % EIGHT_DIGITS);
    const int length = 9 - (__builtin_clzll(rest << 1 | 1) + 1) / 8;
    const int is_small = number.exponent < 0;
    const int zeros = -number.exponent & -is_small;
    const int point = number.exponent + zeros + 1;
    out[0] = '0';
    put_digits(out + 1, rest & ((uint64_t)is_small - 1));
    out[zeros + is_small] = (char)('0' + number.digits / EIGHT_DIGITS);
    out[point] = '.';
    put_digits(out + point + 1 + zeros, rest >> 8 * (point - 1));
    return out + (zeros + length > point ? zeros + length + 1 : point);
}

static inline char *print_float(char *out, uint32_t bits)
{
    const uint32_t magnitude = bits & INT32_MAX;
    if (magnitude >= INFINITY_BITS)
        return put(out, "null", 4);
    if (magnitude == 0) /* Python reads "-0" as an integer, which has no sign of zero. */
        return bits ? put(out, "-0.0", 4) : put(out, "0", 1);
    *out = '-';
    out += bits >> 31;
    const scientific number = shortest_digits(magnitude);
    if (number.exponent >= LOWEST_PLAIN_EXPONENT && number.exponent <= HIGHEST_PLAIN_EXPONENT)
        return put_plain(out, number);
    out = put_plain(out, (scientific){number.digits, 0});
    *out = 'e';
    return q8_print_integer(out + 1, number.exponent);
}

char *q8_print_floats(char *out, const float *values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        out = print_float(out, (uint32_t)q8_load(&values[i], sizeof *values));
        *out++ = ',';
    }
    return out;
}
