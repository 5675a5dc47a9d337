/*
 * Usage: fuzz_replay SEEDS
 *
 * Runs each file in SEEDS/TARGET/, and every prefix of it, without libFuzzer. A file must be
 * accepted, unless its name starts with "bad-": then it must be refused.
 */
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "targets.h"

enum { LARGEST_SEED = 64 << 10 };

/* A copy of exactly that size lets a sanitizer see any read past the end. */
static q8_status run_copy(const fuzz_target *target, const char *bytes, size_t size, q8_error *err)
{
    char *copy = malloc(q8_max(size, 1));
    if (!copy)
        fuzz_fail("out of memory");
    const q8_status status = fuzz_run(target, (q8_bytes){memcpy(copy, bytes, size), size}, err);
    free(copy);
    return status;
}

static size_t allocations_left;

static bool fails_once(void)
{
    return allocations_left && --allocations_left == 0;
}

static void fail_each_allocation(const fuzz_target *target, const char *path, q8_bytes seed)
{
    q8_allocation_fails = fails_once;
    for (size_t turn = 1; allocations_left == 0; turn++) {
        q8_error err;
        allocations_left = turn;
        const q8_status status = run_copy(target, seed.data, seed.size, &err);
        if (allocations_left == 0 && !q8_status_is_shortage(status))
            fuzz_fail("%s: the failure of allocation %zu gave %s: %s", path, turn,
                      q8_status_name(status), err.message);
    }
    allocations_left = 0;
    q8_allocation_fails = NULL;
}

static void replay_file(const fuzz_target *target, const char *path)
{
    static char bytes[LARGEST_SEED];
    FILE *file = fopen(path, "rb");
    if (!file)
        fuzz_fail("cannot open %s", path);
    const size_t size = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    q8_error err;
    for (size_t length = 0; length < size; length++)
        run_copy(target, bytes, length, &err);
    const bool is_bad = strncmp(strrchr(path, '/'), "/bad-", strlen("/bad-")) == 0;
    const bool is_refused = run_copy(target, bytes, size, &err) != Q8_OK;
    if (is_refused != is_bad)
        fuzz_fail("%s: %s", path, is_refused ? err.message : "it was accepted");
    if (target->fails_allocations)
        fail_each_allocation(target, path, (q8_bytes){bytes, size});
}

int main(int argc, char **argv)
{
    if (argc != 2)
        fuzz_fail("usage: fuzz_replay SEEDS");
    for (const fuzz_target *target = fuzz_targets; target->name; target++) {
        char pattern[PATH_MAX];
        glob_t seeds;
        snprintf(pattern, sizeof pattern, "%s/%s/*", argv[1], target->name);
        if (glob(pattern, 0, NULL, &seeds) != 0)
            fuzz_fail("no seed matches %s", pattern);
        for (size_t i = 0; i < seeds.gl_pathc; i++)
            replay_file(target, seeds.gl_pathv[i]);
        printf("%s: %zu seeds\n", target->name, seeds.gl_pathc);
        globfree(&seeds);
    }
    return EXIT_SUCCESS;
}
