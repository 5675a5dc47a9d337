#include "server/machine.h"

#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "kernels/base/size.h"

/* The number at `position` in a control file; SIZE_MAX if it is missing, "max" or negative. */
static size_t read_number(const char *group, const char *name, int position)
{
    char path[PATH_MAX + 32];
    snprintf(path, sizeof path, "%s/%s", group, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return SIZE_MAX;
    char words[2][32];
    const int count = fscanf(file, "%31s %31s", words[0], words[1]);
    fclose(file);
    const long long number = count > position ? strtoll(words[position], NULL, 10) : 0;
    return number > 0 ? (size_t)number : SIZE_MAX;
}

/* Each of these tries the files of both versions of control groups. */
static size_t memory_limit(const char *group)
{
    return q8_min(read_number(group, "memory.max", 0),
                  read_number(group, "memory.limit_in_bytes", 0));
}

static size_t cpu_limit(const char *group)
{
    const size_t quota =
        q8_min(read_number(group, "cpu.max", 0), read_number(group, "cpu.cfs_quota_us", 0));
    const size_t period =
        q8_min(read_number(group, "cpu.max", 1), read_number(group, "cpu.cfs_period_us", 0));
    return quota == SIZE_MAX ? SIZE_MAX : q8_ceil_div(quota, period);
}

/* The tightest limit on any group of this process, or on one above it. */
static size_t tightest(size_t (*limit_of)(const char *group))
{
    static const char root[] = "/sys/fs/cgroup";
    FILE *groups = fopen("/proc/self/cgroup", "re");
    if (!groups)
        return SIZE_MAX;
    size_t limit = SIZE_MAX;
    char line[PATH_MAX / 2];
    while (fgets(line, sizeof line, groups)) { /* ID:CONTROLLERS:PATH */
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":");
        if (!rest)
            continue;
        char group[PATH_MAX];
        snprintf(group, sizeof group, "%s/%s%s", root, controllers, strsep(&rest, "\n"));
        for (; strlen(group) >= sizeof root - 1; *strrchr(group, '/') = '\0')
            limit = q8_min(limit, limit_of(group));
    }
    fclose(groups);
    return limit;
}

size_t q8_allowed_cpus(void)
{
    cpu_set_t set;
    const long count = sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set)
                                                                   : sysconf(_SC_NPROCESSORS_ONLN);
    return q8_min(count > 0 ? (size_t)count : 1, tightest(cpu_limit));
}

size_t q8_allowed_memory(void)
{
    const size_t physical = q8_mul((size_t)sysconf(_SC_PHYS_PAGES), (size_t)sysconf(_SC_PAGESIZE));
    return q8_min(physical, tightest(memory_limit));
}
