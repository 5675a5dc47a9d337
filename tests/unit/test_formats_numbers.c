/* Numbers in JSON text, against the C library. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "formats_rig.h"
#include "proto/base/bytes.h"
#include "proto/json/decimal_quick.h"
#include "proto/json/print.h"

enum { SAMPLES = 40000 };

static uint32_t bits_of(float value)
{
    return (uint32_t)q8_load(&value, sizeof value);
}

/* Every other one is of everyday size. */
static float random_float(uint64_t *seed)
{
    const uint64_t random = next_random(seed);
    const uint32_t bits = (uint32_t)random % 0x7F7FFFFF;
    float value;
    memcpy(&value, &bits, sizeof value);
    return random >> 63 ? value : ldexpf((float)(bits >> 7), (int)(random >> 32 & 31) - 36);
}

/* A number near the end of its text takes another path, so it is also read with space after it. */
static void assert_reads_like_strtof(const char *number)
{
    for (int padding = 0; padding <= Q8_QUICK_READ_BYTES; padding += Q8_QUICK_READ_BYTES) {
        const char *text = q8_sprintf(&arena, &err, "[%s]%*s", number, padding, "");
        q8_tensor tensor;
        if (tensor_of_body(text_bytes(text), (q8_tensor_reading){0}, &tensor) != Q8_OK)
            ck_abort_msg("%s: %s", number, err.message);
        if (bits_of(*(float *)tensor.data) != bits_of(strtof(number, NULL)))
            ck_abort_msg("%s was read as %a", number, *(float *)tensor.data);
    }
    q8_arena_release(&arena);
}

START_TEST(floats_of_any_length_are_read_like_strtof)
{
    uint64_t seed = 1;
    for (int i = 0; i < SAMPLES; i++) {
        const double value = random_float(&seed) * (i % 2 ? 1.00000001 : -1.0);
        char number[128];
        snprintf(number, sizeof number, i % 3 ? "%.*g" : "%.*f", 2 + i % 25, value * 0.9);
        assert_reads_like_strtof(number);
    }
}
END_TEST

START_TEST(halfway_cases_are_rounded_once)
{
    uint64_t seed = 2;
    for (int i = 0; i < SAMPLES / 8; i++) {
        const float below = random_float(&seed);
        const double halfway = ((double)below + nextafterf(below, INFINITY)) / 2;
        char number[256];
        for (int digits = 15; digits <= 23; digits += 2) {
            snprintf(number, sizeof number, "%.*g", digits, halfway);
            assert_reads_like_strtof(number);
        }
        snprintf(number, sizeof number, "%.150e", halfway);
        assert_reads_like_strtof(number);
        strchr(number, 'e')[-1] = '1';
        assert_reads_like_strtof(number);
    }
}
END_TEST

START_TEST(the_edges_of_float32_are_read_like_strtof)
{
    static const char *const numbers[] = {
        "0",
        "-0",
        "-0.0",
        "0e999999999999999999999",
        "1e-45",
        "7e-46",
        "7.1e-46",
        "-1e-999999999999999999999",
        "1E+2",
        "1e0000002",
        "3.4028235e38",
        "340282356779733661637539395458142568447",
        "16777217",
        "1.17549435e-38",
        "Infinity",
        "0.00000000000000000001e20",
        "NaN",
        "-Infinity",
    };
    for (size_t i = 0; i < Q8_LENGTH(numbers); i++)
        assert_reads_like_strtof(numbers[i]);
}
END_TEST

static const struct {
    const char *dtype, *number;
    q8_status status;
    const char *result;
} cases[] = {
    {"int8", "-128", Q8_OK, "[-128]"},
    {"uint8", "255", Q8_OK, "[255]"},
    {"uint8", "-0", Q8_OK, "[0]"},
    {"int8", "2.0", Q8_OK, "[2]"},
    {"int8", "1e2", Q8_OK, "[100]"},
    {"int8", "1200e-2", Q8_OK, "[12]"},
    {"int32", "-2147483648", Q8_OK, "[-2147483648]"},
    {"int64", "16777217", Q8_OK, "[16777217]"},
    {"int32", "1234567", Q8_OK, "[1234567]"},
    {"int8", "128", Q8_EOVERFLOW, "element [0]: as int8: 128 is outside the range -128 to 127"},
    {"uint8", "-1", Q8_EOVERFLOW, "-1 is outside"},
    {"int16", "32768", Q8_EOVERFLOW, "to 32767"},
    {"int64", "2147483648", Q8_EOVERFLOW, "to 2147483647"},
    {"int32", "18446744073709551617", Q8_EOVERFLOW, "outside"},
    {"int32", "1e400", Q8_EOVERFLOW, "outside"},
    {"int32", "1.5", Q8_ETYPE, "1.5 is not a whole number"},
    {"int32", "1.00000000000000000000001", Q8_ETYPE, "not a whole"},
    {"int32", "NaN", Q8_ETYPE, "NaN is not a whole"},
    {"int32", "01", Q8_EMALFORMED, "expected a number"},
    {"float32", "1e39", Q8_EOVERFLOW, "1e39 does not fit float32"},
    {"float64", "-1e400", Q8_EOVERFLOW, "does not fit"},
    {"float32", "340282356779733661637539395458142568448", Q8_EOVERFLOW, "does not fit"},
    {"float32", "null", Q8_ETYPE, "null is not a number"},
    {"float32", "01.5", Q8_EMALFORMED, "expected a number"},
    {"float32", "+1", Q8_EMALFORMED, "expected a number"},
    {"float32", ".5", Q8_EMALFORMED, "expected a number"},
    {"float32", "1.", Q8_EMALFORMED, "expected a number"},
    {"float32", "1e", Q8_EMALFORMED, "expected a number"},
    {"float32", "-", Q8_EMALFORMED, "expected a number"},
    {"float32", "-NaN", Q8_EMALFORMED, "expected a number"},
    {"float32", "1.2.3", Q8_EMALFORMED, "expected ','"},
    {"float32", "1 2", Q8_EMALFORMED, "expected ','"},
    {"float32", "1,,2", Q8_EMALFORMED, "expected a number"},
    {"float32", "0x10", Q8_EMALFORMED, "invalid JSON"},
};

START_TEST(numbers_are_exact_or_refused)
{
    for (int padding = 0; padding <= Q8_QUICK_READ_BYTES; padding += Q8_QUICK_READ_BYTES) {
        const char *text = q8_sprintf(&arena, &err, "{'dtype': '%s', 'data': [%s]}%*s",
                                      cases[_i].dtype, cases[_i].number, padding, "");
        q8_tensor tensor;
        const q8_status status =
            tensor_of_body(text_bytes(json(text)), (q8_tensor_reading){0}, &tensor);
        if (cases[_i].status != Q8_OK) {
            assert_failure(status, cases[_i].status, cases[_i].result);
            continue;
        }
        ASSERT_OK(status);
        ck_assert_ptr_nonnull(strstr(strstr(show(&tensor), "data"), cases[_i].result));
    }
}
END_TEST

static const char *printed(float value)
{
    static char text[Q8_LONGEST_FLOAT + Q8_PRINT_SLACK];
    q8_print_floats(text, &value, 1)[-1] = '\0';
    return text;
}

START_TEST(floats_print_as_people_write_them)
{
    static const char *const numbers[] = {"0",        "-0.0",   "0.5",   "0.1",          "-3",
                                          "100",      "1234.5", "0.001", "0.0001",       "1.5e-5",
                                          "16777216", "1e8",    "1e-45", "3.4028235e38", "0.3",
                                          "1e10",     "99.99",  "-0.25", "1.1754944e-38"};
    for (size_t i = 0; i < Q8_LENGTH(numbers); i++)
        ck_assert_str_eq(printed(strtof(numbers[i], NULL)), numbers[i]);
    ck_assert_str_eq(printed(NAN), "null");
    ck_assert_str_eq(printed(-INFINITY), "null");
}
END_TEST

START_TEST(printed_floats_read_back_directly_and_through_a_double)
{
    uint64_t seed = 3;
    for (int i = 0; i < 10 * SAMPLES; i++) {
        const float value = i < 277 ? ldexpf(1, i - 149) : -random_float(&seed);
        const char *text = printed(value);
        if (strlen(text) > Q8_LONGEST_FLOAT || bits_of(strtof(text, NULL)) != bits_of(value) ||
            bits_of((float)strtod(text, NULL)) != bits_of(value))
            ck_abort_msg("%a was printed as %s", value, text);
    }
}
END_TEST

START_TEST(integers_print_like_printf)
{
    uint64_t seed = 4;
    for (int i = 0; i < SAMPLES; i++) {
        const int64_t value = (int64_t)next_random(&seed) >> i % 64;
        char text[64];
        char expected[64];
        *q8_print_integer(text, value) = '\0';
        snprintf(expected, sizeof expected, "%lld", (long long)value);
        if (strcmp(text, expected) != 0)
            ck_abort_msg("%s was printed as %s", expected, text);
    }
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite;
    TCase *tests = formats_case("formats_numbers", &suite);
    tcase_add_test(tests, floats_of_any_length_are_read_like_strtof);
    tcase_add_test(tests, halfway_cases_are_rounded_once);
    tcase_add_test(tests, the_edges_of_float32_are_read_like_strtof);
    tcase_add_loop_test(tests, numbers_are_exact_or_refused, 0, Q8_LENGTH(cases));
    tcase_add_test(tests, floats_print_as_people_write_them);
    tcase_add_test(tests, printed_floats_read_back_directly_and_through_a_double);
    tcase_add_test(tests, integers_print_like_printf);
    return suite;
}
