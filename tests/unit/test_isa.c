/* Choosing an instruction set, and falling back from a faulty one. */
#include <stdlib.h>
#include <string.h>

#include "kernels/gemm/kernel.h"
#include "kernels/isa/isa.h"
#include "kernels/vector/vector.h"
#include "suite.h"

static const q8_isa *chosen, *failed;
static q8_error err;

START_TEST(every_usable_set_passes_its_check)
{
    ck_assert_str_eq(q8_isa_usable(0)->name, "scalar");
    const q8_isa *best = NULL;
    for (int i = 0; q8_isa_usable(i); i++) {
        best = q8_isa_usable(i);
        ck_assert_int_eq(q8_isa_choose(best->name, &chosen, &failed, &err), Q8_OK);
        ck_assert_ptr_eq(chosen, best);
        ck_assert_ptr_null(failed);
    }
    ck_assert_int_eq(q8_isa_choose(NULL, &chosen, &failed, &err), Q8_OK);
    ck_assert_ptr_eq(chosen, best);

    /* tests/emulated knows what each of its CPUs has. */
    const char *expected = getenv("Q8_EXPECTED_ISA");
    if (expected)
        ck_assert_str_eq(chosen->name, expected);
}
END_TEST

static bool yes(void)
{
    return true;
}

static bool no(void)
{
    return false;
}

static void multiply_one_off(const q8_tile *tile)
{
    q8_gemm_scalar.multiply(tile);
    tile->sums[0][0]++;
}

static float max_abs_of_half(const float *in, size_t n)
{
    return q8_vector_scalar.max_abs(in, n) / 2;
}

static q8_gemm_kernel faulty_gemm;
static q8_vector_kernels faulty_vector;
static const q8_isa table[] = {
    {"scalar", yes, &q8_gemm_scalar, &q8_vector_scalar},
    {"sound", yes, &q8_gemm_scalar, &q8_vector_scalar},
    {"absent", no, NULL, NULL},
    {"bad_vector", yes, &q8_gemm_scalar, &faulty_vector},
    {"bad_gemm", yes, &faulty_gemm, &q8_vector_scalar},
    {0},
};

START_TEST(a_faulty_set_gives_way_to_the_next_sound_one)
{
    faulty_gemm = q8_gemm_scalar;
    faulty_gemm.multiply = multiply_one_off;
    faulty_vector = q8_vector_scalar;
    faulty_vector.max_abs = max_abs_of_half;

    ck_assert_int_eq(q8_isa_choose_from(table, NULL, &chosen, &failed, &err), Q8_OK);
    ck_assert_str_eq(chosen->name, "sound");
    ck_assert_str_eq(failed->name, "bad_gemm");
    ck_assert_int_eq(q8_isa_choose_from(table, "bad_vector", &chosen, &failed, &err), Q8_OK);
    ck_assert_str_eq(chosen->name, "sound");
    ck_assert_str_eq(failed->name, "bad_vector");
}
END_TEST

static size_t faulty_height;

static void multiply_one_height_off(const q8_tile *tile)
{
    q8_gemm_scalar.multiply(tile);
    tile->sums[0][0] += tile->rows.count == faulty_height;
}

/* Tiles are cut as avx512 cuts them: the check is all that guards its assembly in the field. */
START_TEST(the_check_reaches_tiles_of_every_height)
{
    faulty_height = _i;
    faulty_gemm = q8_gemm_scalar;
    faulty_gemm.tile_rows = 6;
    faulty_gemm.least_tile_rows = 4;
    faulty_gemm.multiply = multiply_one_height_off;
    faulty_vector = q8_vector_scalar;

    ck_assert_int_eq(q8_isa_choose_from(table, "bad_gemm", &chosen, &failed, &err), Q8_OK);
    ck_assert_int_eq(failed != NULL, faulty_height > 0);
}
END_TEST

START_TEST(a_set_that_the_cpu_lacks_is_refused_with_the_choices)
{
    ck_assert_int_eq(q8_isa_choose_from(table, "absent", &chosen, &failed, &err), Q8_EINVAL);
    ck_assert_ptr_nonnull(strstr(err.message, "scalar, sound, bad_vector, bad_gemm"));
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests = tcase_create("choice");
    tcase_add_test(tests, every_usable_set_passes_its_check);
    tcase_add_test(tests, a_faulty_set_gives_way_to_the_next_sound_one);
    tcase_add_loop_test(tests, the_check_reaches_tiles_of_every_height, 0, 7);
    tcase_add_test(tests, a_set_that_the_cpu_lacks_is_refused_with_the_choices);
    Suite *suite = suite_create("isa");
    suite_add_tcase(suite, tests);
    return suite;
}
