#include <string.h>

#include "kernels/base/memory.h"
#include "kernels/base/passes.h"
#include "kernels/base/poison.h"
#include "suite.h"

static q8_error err;

START_TEST(allocations_are_aligned_and_apart)
{
    q8_arena arena = {0};
    enum { COUNT = 200 };
    unsigned char *starts[COUNT];
    for (size_t i = 0; i < COUNT; i++) {
        const size_t size = i * i * 7;
        starts[i] = q8_alloc(&arena, size, &err);
        ck_assert_ptr_nonnull(starts[i]);
        ck_assert_uint_eq((uintptr_t)starts[i] % (size >= Q8_ALIGNMENT ? Q8_ALIGNMENT : 16), 0);
        memset(starts[i], (int)i, size);
    }
    for (size_t i = 1; i < COUNT; i++)
        ck_assert(starts[i][0] == i && starts[i][i * i * 7 - 1] == i);
    q8_arena_release(&arena);
}
END_TEST

START_TEST(a_budget_is_shared_and_refunded)
{
    q8_budget budget = {.limit = 1 << 20, .limit_name = "--some-flag", .exhausted = Q8_EBUSY};
    q8_arena first = {.budget = &budget};
    q8_arena second = {.budget = &budget};
    void *large = q8_alloc(&first, 700 << 10, &err);
    ck_assert_ptr_nonnull(large);
    ck_assert_ptr_null(q8_alloc(&second, 700 << 10, &err));
    ck_assert_int_eq(err.status, Q8_EBUSY);
    ck_assert_ptr_nonnull(strstr(err.message, "--some-flag"));
    q8_drop(&first, large);
    ck_assert_ptr_nonnull(q8_alloc(&second, 700 << 10, &err));
    q8_arena_release(&second);
    ck_assert_uint_eq(budget.used, 0);
}
END_TEST

START_TEST(what_could_never_fit_is_too_large)
{
    q8_arena limited = {.limit = 1 << 20, .limit_name = "--some-flag"};
    ck_assert_ptr_null(q8_alloc(&limited, 2 << 20, &err));
    ck_assert_int_eq(err.status, Q8_ETOOLARGE);
    q8_arena unlimited = {0};
    ck_assert_ptr_null(q8_alloc_zeroed(&unlimited, SIZE_MAX / 2, 4, &err));
    ck_assert_int_eq(err.status, Q8_ETOOLARGE);
}
END_TEST

START_TEST(spares_stay_within_their_limit)
{
    q8_budget budget = {.limit = 64 << 20, .exhausted = Q8_EBUSY, .spare_limit = 8 << 20};
    q8_arena arena = {.budget = &budget};
    for (size_t megabytes = 1; megabytes < 12; megabytes++) {
        ck_assert_ptr_nonnull(q8_alloc_zeroed(&arena, megabytes, 1 << 20, &err));
        q8_arena_release(&arena);
        ck_assert_uint_le(budget.spare_bytes, budget.spare_limit);
    }
    q8_budget_trim(&budget);
    ck_assert_ptr_null(budget.spares);
}
END_TEST

START_TEST(a_spare_of_a_similar_size_is_reused)
{
    q8_budget budget = {.limit = 64 << 20, .exhausted = Q8_EBUSY, .spare_limit = 32 << 20};
    q8_arena arena = {.budget = &budget};
    static const size_t megabytes[] = {3, 5, 4, 7, 4};
    for (size_t i = 0; i < Q8_LENGTH(megabytes); i++) {
        ck_assert_ptr_nonnull(q8_alloc_zeroed(&arena, megabytes[i], 1 << 20, &err));
        ck_assert_uint_eq(budget.spare_bytes, 0);
        q8_arena_release(&arena);
    }
    q8_budget_trim(&budget);
}
END_TEST

START_TEST(resizing_keeps_the_bytes_and_the_accounts)
{
    static const size_t megabytes[] = {1, 5, 30, 6, 7};
    q8_budget budget = {.limit = 64 << 20, .exhausted = Q8_EBUSY, .limit_name = "--some-flag"};
    q8_arena arena = {.budget = &budget};
    unsigned char *data = NULL;
    size_t size = 0;
    for (size_t i = 0; i < Q8_LENGTH(megabytes); i++) {
        const size_t kept = q8_min(size, megabytes[i] << 20);
        size = megabytes[i] << 20;
        data = q8_resize(&arena, data, kept, size, &err);
        ck_assert_ptr_nonnull(data);
        ck_assert(kept == 0 || (data[0] == i && data[kept - 1] == i));
        memset(data, (int)i + 1, size);
        ck_assert_uint_eq(budget.used >> 20, megabytes[i]);
    }
    ck_assert_ptr_null(q8_resize(&arena, data, size, 65 << 20, &err));
    ck_assert_uint_eq(data[size - 1], Q8_LENGTH(megabytes));
    q8_arena_release(&arena);
    ck_assert_uint_eq(budget.used, 0);
}
END_TEST

#if Q8_CHECK_MEMORY
START_TEST(reused_memory_holds_nothing_of_its_last_owner)
{
    q8_budget budget = {.limit = 64 << 20, .exhausted = Q8_EBUSY, .spare_limit = 32 << 20};
    q8_arena arena = {.budget = &budget};
    for (size_t size = 1; size < 4 << 20; size *= 3) {
        for (int round = 0; round < 2; round++) {
            unsigned char *data = q8_alloc(&arena, size, &err);
            ck_assert(data[0] == Q8_FRESH_BYTE && data[size - 1] == Q8_FRESH_BYTE);
            memset(data, 1, size);
            q8_arena_release(&arena);
        }
    }
    q8_budget_trim(&budget);
}
END_TEST
#endif

#if Q8_ADDRESS_SANITIZER
static q8_status use_scratch(void *context, size_t begin, size_t end, void *scratch,
                             q8_error *error)
{
    (void)context, (void)begin, (void)end, (void)error;
    ck_assert_ptr_null(__asan_region_is_poisoned(scratch, 100));
    return Q8_OK;
}

START_TEST(only_memory_in_use_can_be_touched)
{
    q8_arena arena = {0};
    char *data = q8_alloc(&arena, 100, &err);
    ck_assert_ptr_null(__asan_region_is_poisoned(data, 100));
    ck_assert(__asan_address_is_poisoned(data - 1) && __asan_address_is_poisoned(data + 100));

    q8_passes passes = {.arena = &arena};
    const q8_pass pass = {.run = use_scratch, .tiles = 2, .scratch_bytes = 100};
    ck_assert_int_eq(q8_passes_add(&passes, &pass, &err), Q8_OK);
    for (size_t tile = 0; tile < pass.tiles; tile++) {
        ck_assert_int_eq(q8_passes_run(&passes, tile, tile + 1, data, &err), Q8_OK);
        ck_assert(__asan_address_is_poisoned(data));
    }
    q8_arena_release(&arena);
}
END_TEST
#endif

Suite *test_suite(void)
{
    Suite *suite = suite_create("memory");
    TCase *cases = tcase_create("memory");
    tcase_add_test(cases, allocations_are_aligned_and_apart);
    tcase_add_test(cases, a_budget_is_shared_and_refunded);
    tcase_add_test(cases, what_could_never_fit_is_too_large);
    tcase_add_test(cases, spares_stay_within_their_limit);
    tcase_add_test(cases, a_spare_of_a_similar_size_is_reused);
    tcase_add_test(cases, resizing_keeps_the_bytes_and_the_accounts);
#if Q8_CHECK_MEMORY
    tcase_add_test(cases, reused_memory_holds_nothing_of_its_last_owner);
#endif
#if Q8_ADDRESS_SANITIZER
    tcase_add_test(cases, only_memory_in_use_can_be_touched);
#endif
    suite_add_tcase(suite, cases);
    return suite;
}
