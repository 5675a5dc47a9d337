/* The kernels of attention, pooling and the residual layer_norm, against the reference's bytes. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "suite.h"
#include "vector_tables.h"

static vector_table tables[MAX_TABLES];
static int table_count;
static uint64_t seed;

static size_t below(size_t limit)
{
    return next_random(&seed) % limit;
}

/* Exactly as long as asked, so that AddressSanitizer sees a stray access. */
static float *floats_within(float limit, size_t count)
{
    float *values = malloc(q8_max(count, 1) * sizeof *values);
    ck_assert_ptr_nonnull(values);
    for (size_t i = 0; i < count; i++)
        values[i] = (float)(int32_t)next_random(&seed) * 0x1p-31F * limit;
    return values;
}

/* Now and then with a value on which implementations tend to differ. */
static float *sample(size_t count)
{
    static const float spikes[] = {-NAN, INFINITY, -INFINITY, -0.0F, 1e-40F, 3e38F, -200};
    float *values = floats_within(below(4) ? 2 : 30, count);
    if (count && below(8) == 0)
        values[below(count)] = spikes[below(Q8_LENGTH(spikes))];
    return values;
}

static void check_attention(size_t queries, size_t keys, size_t width)
{
    const size_t stride = width + below(3);
    const size_t query_floats = (queries - 1) * stride + width;
    const size_t key_floats = (keys - 1) * stride + width;
    const size_t scratch_floats = q8_attention_scratch_floats(keys, width);
    float *inputs[] = {sample(query_floats), sample(key_floats), sample(key_floats),
                       below(2) ? sample(keys + Q8_QUERY_BLOCK) : NULL};
    float *expected = sample(query_floats);
    float *out = sample(query_floats);
    float *scratch = sample(scratch_floats);
    for (int i = 0; i < table_count; i++) {
        const q8_attention block = {inputs[0], inputs[1], inputs[2], i ? out : expected,
                                    queries,   keys,      width,     stride,
                                    0.3F,      inputs[3]};
        memset(block.out, 0x55, query_floats * sizeof *out);
        memset(scratch, 0xFF, scratch_floats * sizeof *scratch);
        tables[i].kernels->attend(&block, scratch);
        if (i && memcmp(out, expected, query_floats * sizeof *out) != 0)
            ck_abort_msg("%s: %zu queries, %zu keys, %zu wide", tables[i].name, queries, keys,
                         width);
    }
    for (size_t i = 0; i < Q8_LENGTH(inputs); i++)
        free(inputs[i]);
    free(expected), free(out), free(scratch);
}

START_TEST(attention_of_every_tile)
{
    for (size_t queries = 1; queries <= Q8_QUERY_BLOCK; queries++) {
        for (size_t keys = 1; keys <= 19; keys++)
            check_attention(queries, keys, 1 + below(67));
    }
    check_attention(Q8_QUERY_BLOCK, 131, 64);
}
END_TEST

START_TEST(normalizing_a_sum_of_every_width)
{
    for (size_t width = 1; width < 200; width++) {
        const size_t rows = below(10);
        const size_t count = rows * width;
        float *inputs[] = {sample(count), sample(count), below(4) ? floats_within(2, width) : NULL,
                           below(4) ? sample(width) : NULL};
        float *expected = sample(count);
        float *out = sample(count);
        const float epsilon = below(2) ? 1e-5F : 0;
        for (int i = 0; i < table_count; i++) {
            tables[i].kernels->normalize_sum(&(q8_residual_norm){inputs[0], inputs[1], rows, width,
                                                                 inputs[2], inputs[3], epsilon,
                                                                 i ? out : expected});
            if (i && memcmp(out, expected, count * sizeof *out) != 0)
                ck_abort_msg("%s: %zu rows of %zu", tables[i].name, rows, width);
        }
        for (size_t i = 0; i < Q8_LENGTH(inputs); i++)
            free(inputs[i]);
        free(expected), free(out);
    }
}
END_TEST

static void check_pooling(const vector_table *table, size_t n)
{
    float *x = sample(n);
    float *start = sample(n);
    float *totals = memcpy(sample(n), start, n * sizeof *start);
    float *maxima = memcpy(sample(n), start, n * sizeof *start);
    const float factor = -0.7F;
    table->kernels->add_scaled(x, n, factor, totals);
    table->kernels->keep_larger(x, n, factor, maxima);
    for (size_t i = 0; i < n; i++) {
        const float total = fmaf(x[i], factor, start[i]);
        const float expected[] = {
            isnan(total) ? NAN : total,
            isnan(x[i]) || isnan(start[i]) ? NAN
            : x[i] * factor > start[i]     ? x[i] * factor
                                           : start[i],
        };
        const float actual[] = {totals[i], maxima[i]};
        if (memcmp((const char *)actual, (const char *)expected, sizeof actual) != 0)
            ck_abort_msg("%s: value %zu of %zu", table->name, i, n);
    }
    free(x), free(start), free(totals), free(maxima);
}

START_TEST(pooling_follows_its_definition)
{
    for (size_t round = 0; round < 500; round++)
        check_pooling(&tables[_i], round % 50);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("vector_encoder");
    TCase *cases = tcase_create("vector_encoder");
    table_count = find_tables(tables);
    tcase_add_test(cases, attention_of_every_tile);
    tcase_add_test(cases, normalizing_a_sum_of_every_width);
    tcase_add_loop_test(cases, pooling_follows_its_definition, 0, table_count);
    suite_add_tcase(suite, cases);
    return suite;
}
