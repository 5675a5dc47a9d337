#ifndef Q8_TESTS_SUITE_H
#define Q8_TESTS_SUITE_H

#include <check.h>
#include <stdbool.h>
#include <stdint.h>

/** Each test_*.c defines this; suite.c runs it. */
Suite *test_suite(void);

/** Makes one allocation fail: the next after `allowed` have succeeded. */
void fail_allocation_after(long allowed);

/** Whether it came to that. No later one fails. */
bool did_allocation_fail(void);

/** SplitMix64: the same sequence on every machine. */
static inline uint64_t next_random(uint64_t *state)
{
    uint64_t z = *state += 0x9E3779B97F4A7C15U;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9U;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBU;
    return z ^ (z >> 31);
}

#endif
