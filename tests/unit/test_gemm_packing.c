/* Packed weights: however a matrix is made, it has the same bytes and gives its rows back. */
#include <math.h>
#include <pthread.h>
#include <string.h>

#include "gemm_rig.h"
#include "kernels/gemm/kernel.h"

static const struct {
    size_t n, k;
} shapes[] = {{0, 0},  {0, 9},   {9, 0},     {1, 1},     {15, 3},
              {16, 4}, {65, 67}, {130, 300}, {47, 2051}, {17, Q8_PART + 5}};

/** A matrix to fill, in memory whose junk differs from rig_pack()'s. */
static q8_packed *start(const q8_isa *isa, q8_dtype dtype, size_t n, size_t k)
{
    return q8_packed_start(rig_constant(q8_packed_bytes(isa, n, k), 77), isa, dtype, n, k);
}

static void finish_and_compare(const q8_isa *isa, q8_packed *packed, q8_dtype dtype,
                               const void *codes)
{
    const size_t n = q8_packed_rows(packed);
    const size_t k = q8_packed_depth(packed);
    q8_packed_finish(packed);
    ck_assert_msg(!memcmp(packed, rig_pack(isa, dtype, codes, n, k), q8_packed_bytes(isa, n, k)),
                  "%s differs at %zu x %zu", isa->name, n, k);
}

START_TEST(rows_come_back_as_given)
{
    for (size_t i = 0; i < Q8_LENGTH(shapes); i++)
        for (q8_dtype dtype = Q8_INT8; dtype <= Q8_UINT8; dtype++) {
            const size_t n = shapes[i].n;
            const size_t k = shapes[i].k;
            const size_t first = n / 3;
            const char *codes = rig_codes(n * k, dtype, UNIFORM);
            char *out = rig_alloc((n - first) * k);
            q8_unpack_rows(rig_pack(tested_isa(_i), dtype, codes, n, k), first, n - first, out);
            ck_assert(!memcmp(out, codes + first * k, (n - first) * k));
        }
}
END_TEST

static void check_gather(const q8_isa *isa, q8_dtype dtype, size_t n, size_t k, size_t count)
{
    const char *codes = rig_codes(n * k, dtype, BELL);
    int32_t *indices = rig_alloc(count * sizeof *indices);
    char *gathered = rig_alloc(count * k);
    for (size_t i = 0; i < count; i++) {
        indices[i] = rig_between(0, (int32_t)n - 1);
        memcpy(gathered + i * k, codes + indices[i] * k, k);
    }
    const q8_packed *source = rig_pack(isa, dtype, codes, n, k);
    q8_packed *packed = start(isa, dtype, count, k);
    void *scratch = rig_alloc(q8_pack_scratch_bytes(k));
    for (size_t group = 0; group * Q8_PACK_GROUP < count; group++)
        q8_pack_gathered_group(packed, group, source, indices, scratch);
    finish_and_compare(isa, packed, dtype, gathered);
    rig_release();
}

START_TEST(gathering_equals_packing_the_gathered_rows)
{
    for (size_t i = 0; i < Q8_LENGTH(shapes); i++) {
        check_gather(tested_isa(_i), Q8_INT8, shapes[i].n, shapes[i].k, 2 * shapes[i].n);
        check_gather(tested_isa(_i), Q8_UINT8, shapes[i].n, shapes[i].k, shapes[i].n / 2);
    }
}
END_TEST

static void check_floats(const q8_isa *isa, size_t n, size_t k, const float *max_abs)
{
    const float *values = rig_floats(n * k, -3, 3);
    float *scales = max_abs ? NULL : rig_alloc(n * sizeof *scales);
    q8_packed *packed = start(isa, Q8_INT8, n, k);
    void *scratch = rig_alloc(q8_pack_scratch_bytes(k));
    for (size_t group = 0; group * Q8_PACK_GROUP < n; group++)
        ck_assert(q8_pack_float_group(packed, group, values, max_abs, scales, scratch));

    int8_t *codes = rig_alloc(n * k);
    for (size_t row = 0; row < n; row++) {
        const q8_symmetric symmetric =
            q8_symmetric_for(max_abs ? *max_abs : q8_vector_scalar.max_abs(values + row * k, k));
        q8_vector_scalar.prepare(values + row * k, k, symmetric.multiplier, codes + row * k);
        ck_assert(!scales || scales[row] == symmetric.scale);
    }
    finish_and_compare(isa, packed, Q8_INT8, codes);
    rig_release();
}

START_TEST(packing_floats_equals_packing_their_codes)
{
    const float clipping = 2;
    for (size_t i = 0; i < Q8_LENGTH(shapes); i++) {
        check_floats(tested_isa(_i), shapes[i].n, shapes[i].k, NULL);
        check_floats(tested_isa(_i), shapes[i].n, shapes[i].k, &clipping);
    }
}
END_TEST

START_TEST(floats_that_are_not_finite_are_refused)
{
    const q8_isa *isa = tested_isa(_i);
    const float max_abs = 1;
    float *values = rig_floats(20 * 9, -1, 1);
    void *scratch = rig_alloc(q8_pack_scratch_bytes(9));
    float scales[20];
    values[20 * 9 - 1] = NAN;
    ck_assert(!q8_pack_float_group(start(isa, Q8_INT8, 20, 9), 0, values, NULL, scales, scratch));
    values[20 * 9 - 1] = -INFINITY;
    ck_assert(!q8_pack_float_group(start(isa, Q8_INT8, 20, 9), 0, values, &max_abs, NULL, scratch));
}
END_TEST

enum { THREADS = 4, GROUPS_EACH = 8 };

typedef struct {
    q8_packed *packed;
    const void *codes;
    void *scratch;
    size_t first_group;
    pthread_t thread;
} packer;

static void *pack_share(void *context)
{
    const packer *self = context;
    for (size_t i = 0; i < GROUPS_EACH; i++)
        q8_pack_group(self->packed, self->first_group + i * THREADS, self->codes, self->scratch);
    return NULL;
}

START_TEST(threads_may_pack_groups_together)
{
    const q8_isa *isa = tested_isa(_i);
    const size_t n = THREADS * GROUPS_EACH * Q8_PACK_GROUP - 5;
    const size_t k = 500;
    const void *codes = rig_codes(n * k, Q8_INT8, BELL);
    q8_packed *packed = start(isa, Q8_INT8, n, k);
    packer packers[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        packers[i] = (packer){.packed = packed, .codes = codes, .first_group = i};
        packers[i].scratch = rig_alloc(q8_pack_scratch_bytes(k));
        ck_assert_int_eq(pthread_create(&packers[i].thread, NULL, pack_share, &packers[i]), 0);
    }
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(packers[i].thread, NULL);
    finish_and_compare(isa, packed, Q8_INT8, codes);
}
END_TEST

START_TEST(packing_wastes_little)
{
    const q8_isa *isa = tested_isa(_i);
    ck_assert_uint_le(q8_packed_bytes(isa, 4096, 4096), 4096 * 4096 * 101 / 100);
    ck_assert_uint_le(q8_packed_bytes(isa, 10, 64), 1200);
    ck_assert_uint_le(q8_packed_bytes(isa, 1, 100000000), 101000000);
    ck_assert_uint_le(q8_pack_scratch_bytes(100000000), 1 << 16);
    ck_assert_uint_eq(q8_packed_bytes(isa, SIZE_MAX / 2, 5), SIZE_MAX);
    ck_assert_uint_eq(q8_packed_bytes(isa, 5, SIZE_MAX), SIZE_MAX);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests = tcase_create("packing");
    tcase_add_checked_fixture(tests, NULL, rig_release);
    add_isa_test(tests, rows_come_back_as_given);
    add_isa_test(tests, gathering_equals_packing_the_gathered_rows);
    add_isa_test(tests, packing_floats_equals_packing_their_codes);
    add_isa_test(tests, floats_that_are_not_finite_are_refused);
    add_isa_test(tests, threads_may_pack_groups_together);
    add_isa_test(tests, packing_wastes_little);
    Suite *suite = suite_create("gemm_packing");
    suite_add_tcase(suite, tests);
    return suite;
}
