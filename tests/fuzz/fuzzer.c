/* libFuzzer's entry point. $Q8_FUZZ_TARGET names the target. */
#include <stdlib.h>
#include <string.h>

#include "targets.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const fuzz_target *chosen_target(void)
{
    const char *name = getenv("Q8_FUZZ_TARGET");
    for (const fuzz_target *target = fuzz_targets; name && target->name; target++)
        if (strcmp(target->name, name) == 0)
            return target;
    fuzz_fail("set Q8_FUZZ_TARGET to the name of a folder in tests/fuzz/seeds");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    q8_error err;
    fuzz_run(chosen_target(), (q8_bytes){data, size}, &err);
    return 0;
}
