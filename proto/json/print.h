/* Numbers to JSON text. Each function returns the end of its text, and writes no NUL. */
#pragma once

#include "kernels/base/tensor.h"

enum {
    Q8_LONGEST_FLOAT = sizeof "-1.23456789e-38" - 1,
    Q8_LONGEST_SIZE = sizeof ", 18446744073709551615",
    Q8_PRINT_SLACK = 16, /* bytes past the end of the text that may be overwritten */
};

/**
 * Prints floats with a comma after each. They read back the same, directly or by way of a double,
 * from the fewest digits that are not at the very edge of doing so. What is not finite is null.
 */
char *q8_print_floats(char *out, const float *values, size_t count);

char *q8_print_integer(char *out, int64_t value);

/** Prints the sizes of a shape. Each takes up to Q8_LONGEST_SIZE bytes, separator and slack too. */
char *q8_print_dims(char *out, const q8_shape *shape, const char *separator);
