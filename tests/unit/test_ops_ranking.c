#include <math.h>
#include <stdlib.h>

#include "ops_rig.h"

typedef struct {
    float value;
    int32_t index;
} entry;

static int by_rank(const void *left, const void *right)
{
    const entry *a = left;
    const entry *b = right;
    if (!isnan(a->value) != !isnan(b->value))
        return isnan(a->value) ? 1 : -1;
    if (a->value < b->value || a->value > b->value)
        return a->value < b->value ? 1 : -1;
    return a->index < b->index ? -1 : 1;
}

/* Width and k: short rows, several pieces, and heaps too large for one tile. */
static const size_t rankings[][2] = {{1, 1},      {7, 0},      {7, 9},          {100, 100},
                                     {1000, 700}, {600000, 5}, {600000, 20000}, {30000, 30000}};

START_TEST(top_k_equals_a_stable_sort)
{
    enum { ROWS = 2 };
    const size_t width = rankings[_i][0];
    const size_t k = q8_min(rankings[_i][1], width);
    const float specials[] = {NAN, -0.0F, 0.0F, INFINITY, -INFINITY};
    q8_tensor *input = noise(Q8_FLOAT32, SHAPE(ROWS, width));
    float *scores = input->data;
    for (size_t i = 0; i < width; i += 2)
        scores[i] = specials[i % Q8_LENGTH(specials)];

    const request what =
        REQUEST("top_k", ARG("input", input), ARG("k", number((double)rankings[_i][1])));
    const q8_node *node = run(&what, (run_style){.scatters = true});
    q8_tensor *values = noise(Q8_FLOAT32, SHAPE(ROWS, k));
    q8_tensor *indices = noise(Q8_INT32, SHAPE(ROWS, k));
    entry *entries = noise(Q8_INT8, SHAPE(width, sizeof(entry)))->data;
    for (size_t row = 0; row < ROWS; row++) {
        for (size_t i = 0; i < width; i++)
            entries[i] = (entry){scores[row * width + i], (int32_t)i};
        qsort(entries, width, sizeof *entries, by_rank);
        for (size_t i = 0; i < k; i++) {
            ((float *)values->data)[row * k + i] = entries[i].value;
            ((int32_t *)indices->data)[row * k + i] = entries[i].index;
        }
    }
    assert_same_tensor(node->outputs[0], values, "values");
    assert_same_tensor(node->outputs[1], indices, "indices");
}
END_TEST

/* M, K, N and k. A depth of 1 makes many ties. */
static const size_t searches[][4] = {
    {0, 4, 9, 2},        {2, 4, 0, 2},       {3, 4, 9, 0},
    {1, 16, 5, 10},      {1, 1, 30000, 10},  {3, 8, 9000, 300},
    {130, 300, 4100, 3}, {25, 700, 7000, 5}, {1, 4, 20000, 20000},
};

START_TEST(linear_top_k_equals_linear_then_top_k)
{
    const size_t m = searches[_i][0], depth = searches[_i][1], n = searches[_i][2];
    q8_tensor *rows = noise(Q8_FLOAT32, SHAPE(m, depth));
    if (m > 1 && n && searches[_i][3]) /* with nothing to rank, no row is looked at */
        ((float *)rows->data)[0] = NAN;
    const named_arg input = ARG("input", rows);
    const named_arg weight = ARG("weight", packed(noise(Q8_INT8, SHAPE(n, depth))));
    const named_arg bias = ARG("bias", noise(Q8_FLOAT32, SHAPE(n)));
    const named_arg extra = depth == 1 ? (named_arg)WORD("activation", "relu") : bias;
    const named_arg k = ARG("k", number((double)searches[_i][3]));

    const run_style plain = {.isa = best_isa()};
    const q8_node *layer = run(&REQUEST("linear", input, weight, extra), plain);
    q8_node *expected = run(&REQUEST("top_k", ARG("input", layer->outputs[0]), k), plain);
    const request fused = REQUEST("linear_top_k", input, weight, extra, k);
    expected->nonfinite_rows = layer->nonfinite_rows;
    for (int isa = 0; q8_isa_usable(isa); isa++)
        assert_same_results(run(&fused, (run_style){isa, isa > 0, .defers = true}), expected);
    assert_same_results(run(&fused, (run_style){best_isa(), .scatters = true}), expected);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = rig_suite("ops_ranking", &tests);
    tcase_add_loop_test(tests, top_k_equals_a_stable_sort, 0, Q8_LENGTH(rankings));
    tcase_add_loop_test(tests, linear_top_k_equals_linear_then_top_k, 0, Q8_LENGTH(searches));
    return suite;
}
