#include "suite.h"

#include <stdlib.h>

#include "kernels/base/memory.h"

static long allocations_left;

static bool is_the_failing_allocation(void)
{
    return allocations_left-- == 0;
}

void fail_allocation_after(long allowed)
{
    allocations_left = allowed;
    q8_allocation_fails = is_the_failing_allocation;
}

bool did_allocation_fail(void)
{
    q8_allocation_fails = NULL;
    return allocations_left < 0;
}

int main(void)
{
    /* Check's own 4 seconds are too few under a sanitizer or an emulator. */
    setenv("CK_DEFAULT_TIMEOUT", "300", 0);
    SRunner *runner = srunner_create(test_suite());
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
