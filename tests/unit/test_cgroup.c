/* The limits of control groups, read from mock trees. */
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "kernels/base/size.h"
#include "server/base/cgroup.h"
#include "suite.h"

#define GROUPS "proc/self/cgroup"
#define MOUNTS "proc/self/mountinfo"
#define USUAL "sys/fs/cgroup/"
#define V1_UNLIMITED "9223372036854771712\n"
#define NONE SIZE_MAX

// clang-format off
static const struct {
    const char *name;
    size_t memory, cpus;
    struct { const char *path, *text; } files[8];
} trees[] = {
    {"no groups", NONE, NONE, {{0}}},
    {"version 2 without limits", NONE, NONE, {
        {GROUPS, "0::/\n"},
        {USUAL "memory.max", "max\n"},
        {USUAL "memory.high", "max\n"},
        {USUAL "cpu.max", "max 100000\n"}}},
    {"a container of version 2", 4096, 2, {
        {GROUPS, "0::/\n"},
        {USUAL "memory.max", "4096\n"},
        {USUAL "memory.high", "max\n"},
        {USUAL "cpu.max", "150000 100000\n"}}},
    {"memory.high under memory.max", 4096, NONE, {
        {GROUPS, "0::/a\n"},
        {USUAL "a/memory.max", "8192\n"},
        {USUAL "a/memory.high", "4096\n"}}},
    {"limits on a slice above, and on a neighbour", 8192, 3, {
        {GROUPS, "0::/a.slice/b:c.service\n"},
        {USUAL "a.slice/memory.high", "8192\n"},
        {USUAL "a.slice/cpu.max", "30000 10000\n"},
        {USUAL "a.slice/b:c.service/memory.max", "16384\n"},
        {USUAL "a.slice/b:c.service/cpu.max", "400000 100000\n"},
        {USUAL "a.slice/other/memory.max", "4096\n"}}},
    {"an ECS task, whose own group is out of sight", 536870912, NONE, {
        {GROUPS, "9:memory:/ecs/task/container\n3:cpu,cpuacct:/ecs/task/container\n"},
        {USUAL "memory/memory.limit_in_bytes", V1_UNLIMITED},
        {USUAL "memory/memory.stat", "cache 4096\nhierarchical_memory_limit 536870912\n"
                                     "hierarchical_memsw_limit 1073741824\ntotal_cache 1\n"},
        {USUAL "cpu,cpuacct/cpu.cfs_quota_us", "-1\n"},
        {USUAL "cpu,cpuacct/cpu.cfs_period_us", "100000\n"}}},
    {"a group within a container of version 1", 4096, NONE, {
        {GROUPS, "4:memory:/machine/a\\x2db/inner\n"},
        {MOUNTS, "9 8 0:3 /machine/a\\134x2db /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n"},
        {USUAL "memory/memory.limit_in_bytes", "8192\n"},
        {USUAL "memory/inner/memory.limit_in_bytes", "4096\n"}}},
    {"controllers listed in another order than their folder's", NONE, 1, {
        {GROUPS, "3:cpuacct,cpu:/a/b\n"},
        {MOUNTS, "9 8 0:3 / /sys/fs/cgroup/cpu,cpuacct rw shared:9 - cgroup x rw,cpuacct,cpu\n"},
        {USUAL "cpu,cpuacct/a/cpu.cfs_quota_us", "50000\n"},
        {USUAL "cpu,cpuacct/a/cpu.cfs_period_us", "100000\n"}}},
    {"both versions, mounted elsewhere", 4096, 2, {
        {GROUPS, "2:cpuset:/b\n1:cpu:/a\n0::/b\n"},
        {MOUNTS, "broken\n1 - \n7 1 0:1 / /cgroup/cpu rw - cgroup cgroup rw,cpu\n"
                 "8 1 0:2 / /my\\040groups rw - cgroup2 none rw\n"},
        {"cgroup/cpu/a/cpu.cfs_quota_us", "200000\n"},
        {"cgroup/cpu/a/cpu.cfs_period_us", "100000\n"},
        {"cgroup/cpu/b/cpu.cfs_quota_us", "100000\n"},
        {"cgroup/cpu/b/cpu.cfs_period_us", "100000\n"},
        {"my groups/b/memory.max", "4096\n"}}},
    {"a mount of someone else's group", NONE, NONE, {
        {GROUPS, "0::/ab\n"},
        {MOUNTS, "8 1 0:2 /a /other rw - cgroup2 none rw\n"},
        {"other/memory.max", "4096\n"}}},
    {"files that make no sense", NONE, NONE, {
        {GROUPS, "nonsense\n0::/\n"},
        {USUAL "memory.max", ""},
        {USUAL "memory.stat", "hierarchical_memory_limit"},
        {USUAL "cpu.max", "100000\n"}}},
};
// clang-format on

static void write_file(const char *root, const char *name, const char *text)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    FILE *file = fopen(path, "w");
    ck_assert_ptr_nonnull(file);
    fputs(text, file);
    ck_assert_int_eq(fclose(file), 0);
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk)
{
    (void)info, (void)kind, (void)walk;
    return remove(path);
}

START_TEST(the_tightest_limits_are_found)
{
    char root[] = "/tmp/q8d-cgroup-XXXXXX";
    ck_assert_ptr_nonnull(mkdtemp(root));
    for (size_t i = 0; i < Q8_LENGTH(trees[_i].files) && trees[_i].files[i].path; i++)
        write_file(root, trees[_i].files[i].path, trees[_i].files[i].text);
    const q8_cgroup_limits limits = q8_cgroup_read(root);
    ck_assert_int_eq(nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
    ck_assert_msg(limits.memory == trees[_i].memory && limits.cpus == trees[_i].cpus,
                  "%s: %zu bytes and %zu CPUs", trees[_i].name, limits.memory, limits.cpus);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests = tcase_create("limits");
    tcase_add_loop_test(tests, the_tightest_limits_are_found, 0, Q8_LENGTH(trees));
    Suite *suite = suite_create("cgroup");
    suite_add_tcase(suite, tests);
    return suite;
}
