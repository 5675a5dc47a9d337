/* The rotation and the float32 product of every vector table, against their definitions. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "suite.h"
#include "vector_tables.h"

static vector_table tables[MAX_TABLES];
static int table_count;
static uint64_t seed;

/* Exactly as long as asked, so that AddressSanitizer sees a stray access. */
static float *noise(size_t count)
{
    float *values = malloc(q8_max(count, 1) * sizeof *values);
    ck_assert_ptr_nonnull(values);
    for (size_t i = 0; i < count; i++)
        values[i] = (float)(int32_t)next_random(&seed) * 0x1p-29F;
    return values;
}

static double dot(const float *a, const float *b, size_t n)
{
    double sum = 0;
    for (size_t i = 0; i < n; i++)
        sum += (double)a[i] * b[i];
    return sum;
}

START_TEST(rotation_keeps_products_and_gives_the_same_bytes_everywhere)
{
    for (size_t n = 0; n < 3 * Q8_ROTATION_BLOCK + 9; n++) {
        const size_t first = n < Q8_ROTATION_BLOCK ? 0 : n * 512 * Q8_ROTATION_BLOCK;
        float *x = noise(n);
        float *w = noise(n);
        float *expected = noise(n);
        float *out = noise(n);
        const double product = dot(x, w, n) * (double)q8_rotation_block(n);
        const float peak = tables[0].kernels->rotate(x, first, n, expected);
        ck_assert_float_eq(peak, tables[0].kernels->max_abs(expected, n));
        tables[0].kernels->rotate(w, first, n, w);
        ck_assert_double_eq_tol(dot(expected, w, n), product, 1e-4 * (double)(n * n + 1));
        for (int i = 1; i < table_count; i++) {
            ck_assert_float_eq(tables[i].kernels->rotate(x, first, n, out), peak);
            ck_assert_msg(memcmp(out, expected, n * sizeof *out) == 0, "%s, %zu", tables[i].name,
                          n);
        }
        free(x), free(w), free(expected), free(out);
    }
}
END_TEST

START_TEST(rotation_spreads_an_outlier_wherever_it_lies)
{
    static const size_t lengths[] = {30, 64, 129, 256, 300};
    const size_t n = lengths[_i];
    for (size_t at = 0; at < n; at++) {
        float x[300] = {0};
        x[at] = 1;
        /* Unspread, it would come out as the square root of the block. */
        ck_assert_float_lt(tables[0].kernels->rotate(x, 0, n, x),
                           0.7F * sqrtf((float)q8_rotation_block(n)));
    }
}
END_TEST

START_TEST(rotation_reports_what_is_not_finite)
{
    static const float faults[] = {NAN, INFINITY, -INFINITY};
    for (int i = 0; i < table_count; i++) {
        for (size_t n = 255; n <= 256; n++) {
            for (size_t at = 0; at < n; at++) {
                float x[256] = {0};
                x[at] = faults[at % Q8_LENGTH(faults)];
                ck_assert(!isfinite(tables[i].kernels->rotate(x, 0, n, x)));
            }
        }
    }
}
END_TEST

static float expected_product(const q8_float_product *p, size_t row, size_t column)
{
    const size_t first = column - column % Q8_FLOAT_PANEL;
    const size_t width = q8_min(Q8_FLOAT_PANEL, p->columns - first);
    float sum = 0;
    for (size_t k = 0; k < p->depth; k++)
        sum = fmaf(p->input[row * p->depth + k],
                   p->panels[first * p->depth + k * width + column - first], sum);
    const float value = p->bias ? sum * p->scale + p->bias[column] : sum * p->scale;
    return isnan(value) ? NAN : value;
}

static void check_product(size_t rows, size_t depth, size_t columns)
{
    const size_t stride = columns + 1;
    const size_t count = rows * stride;
    float *input = noise(rows * depth);
    float *panels = noise(columns * depth + Q8_FLOAT_PANEL);
    float *bias = noise(columns);
    float *expected = noise(count);
    float *out = noise(count);
    if (depth && rows > 2) {
        input[0] = -NAN;
        input[depth] = INFINITY;
        input[2 * depth] = 0x1p-140F;
    }
    const q8_float_product product = {
        input, rows,  depth, panels, columns, -0.7F, (rows + columns) % 3 ? bias : NULL,
        out,   stride};
    for (size_t i = 0; i < count; i++)
        expected[i] = i % stride < columns ? expected_product(&product, i / stride, i % stride) : 0;
    for (int i = 0; i < table_count; i++) {
        memset(out, 0, count * sizeof *out);
        tables[i].kernels->multiply_floats(&product);
        if (memcmp(out, expected, count * sizeof *out) != 0)
            ck_abort_msg("%s: %zu x %zu x %zu", tables[i].name, rows, depth, columns);
    }
    free(input), free(panels), free(bias), free(expected), free(out);
}

START_TEST(every_tile_is_one_chain_of_fmas)
{
    for (size_t rows = 1; rows <= 14; rows++) {
        for (size_t columns = 0; columns <= 9 * Q8_FLOAT_PANEL; columns += 1 + columns / 34 * 2)
            check_product(rows, next_random(&seed) % 9, columns);
    }
    check_product(37, 131, 83);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("vector_products");
    TCase *cases = tcase_create("vector_products");
    table_count = find_tables(tables);
    tcase_add_test(cases, rotation_keeps_products_and_gives_the_same_bytes_everywhere);
    tcase_add_loop_test(cases, rotation_spreads_an_outlier_wherever_it_lies, 0, 5);
    tcase_add_test(cases, rotation_reports_what_is_not_finite);
    tcase_add_test(cases, every_tile_is_one_chain_of_fmas);
    suite_add_tcase(suite, cases);
    return suite;
}
