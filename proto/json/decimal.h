/* JSON numbers of any length, read exactly. decimal_quick.h has the short cut for usual ones. */
#pragma once

#include <stdbool.h>

#include "kernels/base/size.h"
#include "kernels/base/status.h"

typedef enum { Q8_DECIMAL_FINITE, Q8_DECIMAL_INFINITE, Q8_DECIMAL_NAN } q8_decimal_kind;

/** A number taken apart: WHOLE.FRACTION times ten to the `exponent`. */
typedef struct {
    const char *text, *end;
    q8_decimal_kind kind;
    bool is_negative;
    const char *whole, *fraction;
    size_t whole_digits, fraction_digits;
    int64_t exponent;
} q8_decimal;

/** False unless `text` starts with a JSON number, NaN, Infinity or -Infinity. */
bool q8_decimal_read(const char *text, const char *end, q8_decimal *out);

/** Rounds once, to nearest. A finite number that would become infinite is Q8_EOVERFLOW. */
q8_status q8_decimal_float(const q8_decimal *number, float *out, q8_error *err);

/** A fraction is Q8_ETYPE; a whole number outside [min, max] is Q8_EOVERFLOW. */
q8_status q8_decimal_integer(const q8_decimal *number, int64_t min, int64_t max, int64_t *out,
                             q8_error *err);

enum { Q8_MAX_POWER_OF_TEN = 49 };
extern const double q8_powers_of_ten[2 * Q8_MAX_POWER_OF_TEN + 1];

/** The nearest double, for an exponent of at most Q8_MAX_POWER_OF_TEN either way. */
static inline double q8_power_of_ten(int exponent)
{
    return q8_powers_of_ten[Q8_MAX_POWER_OF_TEN + exponent];
}
