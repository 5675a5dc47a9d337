#include <string.h>

#include "kernels/base/passes.h"
#include "suite.h"

static q8_arena arena;
static q8_passes passes = {.arena = &arena};
static char trace[16];

static q8_status note(void *letter, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch;
    if (*(char *)letter == '!')
        return q8_fail(err, Q8_EOVERFLOW, "no");
    memset(trace + strlen(trace), *(char *)letter, end - begin);
    return Q8_OK;
}

static q8_status add_note(char *letter, size_t tiles, q8_error *err)
{
    const q8_pass pass = {.run = note, .context = letter, .tiles = tiles, .error_prefix = "here"};
    return q8_passes_add(&passes, &pass, err);
}

static q8_status add_two_notes(void *letters, q8_error *err)
{
    Q8_TRY(add_note(letters, 1, err));
    return add_note((char *)letters + 1, 2, err);
}

START_TEST(passes_of_a_stage_run_before_later_ones)
{
    q8_error err;
    ck_assert_int_eq(add_note("a", 1, &err), Q8_OK);
    ck_assert_int_eq(q8_passes_then(&passes, add_two_notes, "bc", &err), Q8_OK);
    ck_assert_int_eq(add_note("x", 0, &err), Q8_OK);
    ck_assert_int_eq(add_note("d", 1, &err), Q8_OK);
    ck_assert_int_eq(q8_passes_finish(&passes, &err), Q8_OK);
    ck_assert_str_eq(trace, "abccd");
    q8_arena_release(&arena);
}
END_TEST

START_TEST(a_failure_names_its_place_and_drops_the_rest)
{
    q8_error err;
    ck_assert_int_eq(q8_passes_then(&passes, add_two_notes, "!x", &err), Q8_OK);
    ck_assert_int_eq(q8_passes_finish(&passes, &err), Q8_EOVERFLOW);
    ck_assert_str_eq(err.message, "here: no");
    ck_assert_ptr_null(strchr(trace, 'x'));
    ck_assert_ptr_null(passes.current);
    q8_arena_release(&arena);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("passes");
    TCase *cases = tcase_create("passes");
    tcase_add_test(cases, passes_of_a_stage_run_before_later_ones);
    tcase_add_test(cases, a_failure_names_its_place_and_drops_the_rest);
    suite_add_tcase(suite, cases);
    return suite;
}
