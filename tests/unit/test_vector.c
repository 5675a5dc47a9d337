/* Every instruction set's elementwise kernels against the reference, byte for byte. */
#include <float.h>
#include <math.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "kernels/base/size.h"
#include "suite.h"
#include "vector_tables.h"

enum { MAX_LENGTH = 1100, MAX_TERMS = 7, MARGIN = 160, ROUNDS = 3000 };

/** The arguments of any kernel. Inputs touch an unreadable page, so a stray read crashes. */
typedef struct {
    size_t n, first, term_count;
    float *x, *y, *scales;
    int32_t *zero_points;
    void *codes;
    q8_sum_term terms[MAX_TERMS];
    float scale;
    int32_t zero_point;
    q8_dtype dtype, byte_dtype;
    q8_activation activation;
    bool is_in_place; /* where the kernel allows it */
} trial;

static uint64_t seed;

static size_t below(size_t limit)
{
    return next_random(&seed) % limit;
}

static float uniform(float limit)
{
    return (float)(int32_t)next_random(&seed) * 0x1p-31F * limit;
}

static float from_bits(uint32_t bits)
{
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

/** Memory that begins or ends at a guard page. Each `slot` is a separate area. */
static void *guarded(size_t slot, size_t bytes)
{
    static char *areas[5 + MAX_TERMS];
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    const size_t size = (MAX_LENGTH * sizeof(float) / page + 1) * page;
    if (!areas[slot]) {
        char *all = mmap(NULL, size + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        ck_assert_ptr_ne(all, MAP_FAILED);
        areas[slot] = all + page;
        ck_assert_int_eq(mprotect(areas[slot], size, PROT_READ | PROT_WRITE), 0);
    }
    return below(4) ? areas[slot] + size - bytes : areas[slot];
}

static float any_scale(void)
{
    static const float edges[] = {0x1p-149F, FLT_MIN, 0x1p-120F, 0x1p-23F, 1, 0x1p120F, FLT_MAX};
    switch (below(4)) {
    case 0:
        return edges[below(Q8_LENGTH(edges))];
    case 1:
        return from_bits(1 + (uint32_t)below(0x7F7FFFFF));
    default:
        return 0.6F + uniform(0.599F);
    }
}

static int32_t any_zero_point(bool may_be_far)
{
    static const int32_t edges[] = {INT32_MIN, -(1 << 13) - 1, -(1 << 13),
                                    1 << 13,   (1 << 13) + 1,  INT32_MAX};
    if (!may_be_far)
        return (int32_t)below(384) - 128;
    return below(2) ? edges[below(Q8_LENGTH(edges))] : (int32_t)next_random(&seed) >> below(24);
}

static float special_value(void)
{
    static const float magnitudes[] = {0,         0x1p-149F, FLT_MIN, 6,        0x1p22F,
                                       0x1.8p23F, 0x1p31F,   FLT_MAX, INFINITY, NAN};
    const float x = below(4) ? magnitudes[below(Q8_LENGTH(magnitudes))] : from_bits(0x7F800123);
    return below(2) ? x : -x;
}

/** Within a few steps of where the code changes, and does not saturate. */
static float near_tie(float scale, int32_t zero_point)
{
    float x = (float)(((double)below(384) - 128.5 - zero_point) * scale);
    const float direction = below(2) ? INFINITY : -INFINITY;
    for (size_t steps = below(8); steps > 0; steps--)
        x = nextafterf(x, direction);
    return x;
}

/** Unusual values are often rare, since one of them sends its whole block down a slower path. */
static void fill_floats(const trial *t, float *x)
{
    const size_t rarity = below(2) ? 1 : 40;
    const size_t kind = below(5);
    const float spread = below(2) ? 8 : 200;
    for (size_t i = 0; i < t->n; i++) {
        if (kind == 0 || below(rarity))
            x[i] = uniform(spread);
        else if (kind == 1)
            x[i] = special_value();
        else if (kind == 2)
            x[i] = from_bits((uint32_t)next_random(&seed));
        else if (kind == 3)
            x[i] = near_tie(t->scale, t->zero_point);
        else
            x[i] = near_tie(t->scales[i], t->zero_points[i]);
    }
}

static void *random_bytes(size_t slot, size_t size)
{
    uint8_t *bytes = guarded(slot, size);
    for (size_t i = 0; i < size; i++)
        bytes[i] = (uint8_t)next_random(&seed);
    return bytes;
}

static void fill_terms(trial *t)
{
    t->first = below(40);
    t->term_count = 1 + below(MAX_TERMS);
    for (size_t i = 0; i < t->term_count; i++) {
        const bool is_far = below(24) == 0;
        const float multiplier = below(3) ? 0.5F + uniform(0.5F) : 0.5F; /* halves make ties */
        t->terms[i] = (q8_sum_term){
            .data = random_bytes(5 + i, t->first + t->n),
            .dtype = below(2) ? Q8_INT8 : Q8_UINT8,
            .zero_point = is_far ? (int32_t)uniform(16e6F) : any_zero_point(false),
            .multiplier = is_far ? multiplier * 0x1p-17F : multiplier,
        };
    }
}

static trial random_trial(size_t n)
{
    static const q8_dtype dtypes[] = {Q8_INT8, Q8_UINT8, Q8_INT32};
    trial t = {.n = n};
    t.scale = any_scale();
    t.zero_point = any_zero_point(below(3) == 0);
    t.dtype = dtypes[below(3)];
    t.byte_dtype = dtypes[below(2)];
    t.activation = (q8_activation)below(Q8_ACTIVATIONS);
    t.scales = guarded(0, n * sizeof(float));
    t.zero_points = guarded(1, n * sizeof(int32_t));
    for (size_t i = 0; i < n; i++) {
        t.scales[i] = any_scale();
        t.zero_points[i] = any_zero_point(below(60) == 0);
    }
    t.x = guarded(2, n * sizeof(float));
    t.y = guarded(3, n * sizeof(float));
    fill_floats(&t, t.x);
    fill_floats(&t, t.y);
    t.codes = random_bytes(4, n * q8_dtype_size(t.dtype));
    fill_terms(&t);
    return t;
}

/** Codes of one byte may start anywhere. */
static void *odd(const trial *t, void *out, q8_dtype dtype)
{
    return (char *)out + (dtype == Q8_INT32 ? 0 : t->first % 4);
}

static void run_extremes(const q8_vector_kernels *k, const trial *t, float *out)
{
    out[0] = k->max_abs(t->x, t->n);
    out[1] = t->first % 2 ? INFINITY : 0;
    out[2] = -out[1];
    out[3] = k->widen_range(t->x, t->n, &out[1], &out[2]) ? 1 : 0;
}

static void run_prepare(const q8_vector_kernels *k, const trial *t, float *out)
{
    k->prepare(t->x, t->n, t->first ? 1 / t->scale : 0, odd(t, out, Q8_INT8));
}

static void run_quantize(const q8_vector_kernels *k, const trial *t, float *out)
{
    k->quantize(t->x, t->n, t->scale, t->zero_point, t->dtype, odd(t, out, t->dtype));
}

static void run_dequantize(const q8_vector_kernels *k, const trial *t, float *out)
{
    k->dequantize(t->codes, t->n, t->scale, t->zero_point, t->dtype, out);
}

static void run_quantize_each(const q8_vector_kernels *k, const trial *t, float *out)
{
    k->quantize_each(t->x, t->n, t->scales, t->zero_points, t->dtype, odd(t, out, t->dtype));
}

static void run_dequantize_each(const q8_vector_kernels *k, const trial *t, float *out)
{
    k->dequantize_each(t->codes, t->n, t->scales, t->zero_points, t->dtype, out);
}

static const void *input(const trial *t, const void *in, size_t bytes, void *out)
{
    return t->is_in_place ? memcpy(out, in, bytes) : in;
}

static void run_add(const q8_vector_kernels *k, const trial *t, float *out)
{
    k->add(t->x, input(t, t->y, t->n * sizeof *out, out), t->n, out);
}

static void run_sum(const q8_vector_kernels *k, const trial *t, float *out)
{
    k->sum_quantized(t->terms, t->term_count, t->first, t->n, t->zero_point, t->byte_dtype,
                     odd(t, out, t->byte_dtype));
}

static void run_sum_from_start(const q8_vector_kernels *k, const trial *t, float *out)
{
    q8_sum_term terms[MAX_TERMS];
    memcpy(terms, t->terms, sizeof terms);
    q8_sum_term *last = &terms[t->term_count - 1];
    last->data = input(t, last->data, t->n, out);
    k->sum_quantized(terms, t->term_count, 0, t->n, t->zero_point, last->dtype, out);
}

static void run_activate(const q8_vector_kernels *k, const trial *t, float *out)
{
    k->activate(t->activation, input(t, t->x, t->n * sizeof *out, out), t->n, out);
}

static void run_softmax(const q8_vector_kernels *k, const trial *t, float *out)
{
    k->softmax(input(t, t->x, t->n * sizeof *out, out), t->n, out);
}

static size_t rows_of(const trial *t)
{
    return 1 + t->term_count % Q8_ROW_GROUP;
}

/** Means and factors have more digits than a float, as real ones do. */
static q8_row_scaling scaling_of(const trial *t)
{
    q8_row_scaling scaling = {.weight = t->first % 3 ? t->scales : NULL,
                              .bias = t->first % 5 ? t->y : NULL};
    for (size_t r = 0; r < Q8_ROW_GROUP; r++) {
        scaling.means[r] = t->first % 8 == r && t->n ? t->y[0] : t->zero_point / (77.0 + (double)r);
        scaling.factors[r] = (1.0 + (double)r) / t->scale;
    }
    /* Like the rows, these end where their memory does. */
    const size_t unused = t->n - t->n / rows_of(t);
    scaling.weight = scaling.weight ? scaling.weight + unused : NULL;
    scaling.bias = scaling.bias ? scaling.bias + unused : NULL;
    return scaling;
}

static void run_totals(const q8_vector_kernels *k, const trial *t, float *out)
{
    const size_t rows = rows_of(t);
    const q8_row_scaling scaling = scaling_of(t);
    double totals[3][Q8_ROW_GROUP] = {0};
    k->total(t->x + t->n % rows, rows, t->n / rows, totals[0]);
    k->total(t->scales, rows, t->n / rows, totals[1]);
    k->total_squares(t->x + t->n % rows, rows, t->n / rows, scaling.means, totals[2]);
    memcpy(out, totals, sizeof totals);
}

static void run_normalize(const q8_vector_kernels *k, const trial *t, float *out)
{
    const size_t rows = rows_of(t);
    const size_t spare = t->n % rows;
    const q8_row_scaling scaling = scaling_of(t);
    k->normalize(input(t, t->x + spare, (t->n - spare) * sizeof *out, out), rows, t->n / rows,
                 &scaling, out);
}

static void run_standardize(const q8_vector_kernels *k, const trial *t, float *out)
{
    const q8_broadcast mean = {t->y, t->first % 2};
    const q8_broadcast std = {t->scales, t->first % 3 == 0};
    if (t->n)
        k->standardize(input(t, t->x, t->n * sizeof *out, out), t->n, mean, std, out);
}

static void run_log_softmax(const q8_vector_kernels *k, const trial *t, float *out)
{
    k->log_softmax(t->x, t->n, out);
}

static void run_evaluate(const q8_vector_kernels *k, const trial *t, float *out)
{
    k->evaluate((q8_function)(t->first % Q8_FUNCTIONS), input(t, t->x, t->n * sizeof *out, out),
                t->n, out);
}

static void run_combine(const q8_vector_kernels *k, const trial *t, float *out)
{
    const bool is_single = t->term_count % 3 == 0;
    const q8_broadcast a = {is_single ? t->x : input(t, t->x, t->n * sizeof *out, out), is_single};
    const q8_broadcast b = {t->y, t->term_count % 2};
    k->combine((q8_combination)(t->first % Q8_COMBINATIONS), a, b, t->n, out);
}

static void run_replace(const q8_vector_kernels *k, const trial *t, float *out)
{
    const float missing = t->first < t->n ? t->x[t->first] : NAN;
    k->replace(input(t, t->x, t->n * sizeof *out, out), t->n, missing,
               (q8_broadcast){t->y, t->term_count % 2}, out);
}

static void run_reductions(const q8_vector_kernels *k, const trial *t, float *out)
{
    const q8_reduction mode = (q8_reduction)(t->term_count % Q8_REDUCTIONS);
    const size_t width = 1 + t->first;
    out[0] = k->reduce_row(mode, t->x, t->n);
    k->reduce_columns(mode, t->x + t->n % width, t->n / width, width, width, out + 1);
}

static const struct {
    const char *name;
    void (*run)(const q8_vector_kernels *k, const trial *t, float *out);
} kernels[] = {
    {"extremes", run_extremes},
    {"prepare", run_prepare},
    {"quantize", run_quantize},
    {"dequantize", run_dequantize},
    {"quantize_each", run_quantize_each},
    {"dequantize_each", run_dequantize_each},
    {"add", run_add},
    {"sum_quantized", run_sum},
    {"sum_quantized from 0", run_sum_from_start},
    {"activate", run_activate},
    {"softmax", run_softmax},
    {"totals", run_totals},
    {"normalize", run_normalize},
    {"standardize", run_standardize},
    {"log_softmax", run_log_softmax},
    {"evaluate", run_evaluate},
    {"combine", run_combine},
    {"replace", run_replace},
    {"reductions", run_reductions},
};

/** The margins are compared too, which catches a stray write. */
static void compare_kernels(const vector_table *table, const trial *t, int round)
{
    static float expected[MAX_LENGTH + MARGIN], actual[MAX_LENGTH + MARGIN];
    const size_t bytes = (t->n + MARGIN) * sizeof(float);
    const size_t start = MARGIN / 2 + below(8);
    trial variant = *t;
    variant.is_in_place = below(2);
    for (size_t i = 0; i < Q8_LENGTH(kernels); i++) {
        memset(expected, 0xA5, bytes);
        memset(actual, 0xA5, bytes);
        kernels[i].run(&q8_vector_scalar, t, expected + start);
        kernels[i].run(table->kernels, &variant, actual + start);
        if (memcmp(expected, actual, bytes) != 0)
            ck_abort_msg("%s: %s differs in round %d, of %zu elements", table->name,
                         kernels[i].name, round, t->n);
    }
}

static vector_table tables[MAX_TABLES];
static int table_count;

START_TEST(every_table_gives_the_bytes_of_the_reference)
{
    for (int round = 0; round < ROUNDS; round++) {
        const trial t = random_trial(round % 16 ? (size_t)round % 131 : below(MAX_LENGTH - 40));
        for (int i = 0; i < table_count; i++)
            compare_kernels(&tables[i], &t, round);
    }
}
END_TEST

/** Each value is alone in its block, so that no neighbour forces the division on it. */
START_TEST(quantizing_near_a_tie_follows_the_division)
{
    enum { LENGTH = 64 };
    for (int round = 0; round < 20 * ROUNDS; round++) {
        const float scale = any_scale();
        const int32_t zero_point = any_zero_point(false);
        const size_t at = below(LENGTH);
        float x[LENGTH] = {0};
        x[at] = near_tie(scale, zero_point);
        const double expected = fmin(fmax(rint((double)(x[at] / scale)) + zero_point, 0), 255);
        for (int i = 0; i < table_count; i++) {
            uint8_t codes[LENGTH];
            tables[i].kernels->quantize(x, LENGTH, scale, zero_point, Q8_UINT8, codes);
            if (codes[at] != expected)
                ck_abort_msg("%s: %a / %a + %d gave %d", tables[i].name, x[at], scale, zero_point,
                             codes[at]);
        }
    }
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("vector");
    TCase *cases = tcase_create("vector");
    table_count = find_tables(tables);
    tcase_add_test(cases, every_table_gives_the_bytes_of_the_reference);
    tcase_add_test(cases, quantizing_near_a_tie_follows_the_division);
    suite_add_tcase(suite, cases);
    return suite;
}
