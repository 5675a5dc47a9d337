#include "server/base/cgroup.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/base/size.h"

static FILE *open_in(const char *folder, const char *name)
{
    char path[PATH_MAX];
    const int length = snprintf(path, sizeof path, "%s/%s", folder, name);
    return length < (int)sizeof path ? fopen(path, "re") : NULL;
}

/* ---- One group ---- */

/* "max" and -1 are no limit. */
static size_t parse_limit(const char *word)
{
    const long long number = strtoll(word, NULL, 10);
    return number > 0 ? (size_t)number : SIZE_MAX;
}

static size_t read_number(const char *group, const char *name, int position)
{
    FILE *file = open_in(group, name);
    if (!file)
        return SIZE_MAX;
    char words[2][32];
    const int count = fscanf(file, "%31s %31s", words[0], words[1]);
    fclose(file);
    return count > position ? parse_limit(words[position]) : SIZE_MAX;
}

/* Version 1 gives the limit of the groups above, even those that a container cannot see. */
static size_t read_inherited_memory(const char *group)
{
    FILE *file = open_in(group, "memory.stat");
    if (!file)
        return SIZE_MAX;
    size_t limit = SIZE_MAX;
    for (char key[64], value[32]; fscanf(file, "%63s %31s", key, value) == 2;) {
        if (strcmp(key, "hierarchical_memory_limit") == 0)
            limit = parse_limit(value);
    }
    fclose(file);
    return limit;
}

/* Tries the files of both versions. */
static void apply_group(q8_cgroup_limits *limits, const char *group)
{
    static const char *const memory_files[] = {"memory.max", "memory.high",
                                               "memory.limit_in_bytes"};
    for (size_t i = 0; i < Q8_LENGTH(memory_files); i++)
        limits->memory = q8_min(limits->memory, read_number(group, memory_files[i], 0));
    limits->memory = q8_min(limits->memory, read_inherited_memory(group));

    const size_t quota =
        q8_min(read_number(group, "cpu.max", 0), read_number(group, "cpu.cfs_quota_us", 0));
    const size_t period =
        q8_min(read_number(group, "cpu.max", 1), read_number(group, "cpu.cfs_period_us", 0));
    if (quota != SIZE_MAX && period != SIZE_MAX)
        limits->cpus = q8_min(limits->cpus, q8_ceil_div(quota, period));
}

/* Applies the group at `path` under the mount point, and each one above it. */
static void apply_ancestry(q8_cgroup_limits *limits, const char *root, const char *mount_point,
                           const char *path)
{
    char group[PATH_MAX];
    if (snprintf(group, sizeof group, "%s%s%s", root, mount_point, path) >= (int)sizeof group)
        return;
    char *below = group + strlen(root) + strlen(mount_point);
    apply_group(limits, group);
    for (char *slash; (slash = strrchr(below, '/'));) {
        *slash = '\0';
        apply_group(limits, group);
    }
}

/* ---- Finding the groups ---- */

/* mountinfo writes a space or a backslash as a backslash and three octal digits. */
static void unescape(char *text)
{
    for (const char *in = text; (*text = *in); text++, in++) {
        if (*in == '\\' && strspn(in + 1, "01234567") >= 3) {
            *text = (char)((in[1] - '0') << 6 | (in[2] - '0') << 3 | (in[3] - '0'));
            in += 3;
        }
    }
}

/* Version 2 has no list of controllers. In version 1 the list is among the mount's options. */
static bool is_hierarchy(const char *controllers, const char *type, char *options)
{
    if (strcmp(type, *controllers ? "cgroup" : "cgroup2") != 0)
        return false;
    const size_t length = strcspn(controllers, ",");
    for (const char *option; length && (option = strsep(&options, ","));) {
        if (strlen(option) == length && strncmp(option, controllers, length) == 0)
            return true;
    }
    return length == 0;
}

/* A mount may be anywhere, and in a container it shows only the groups below some top. */
static void apply_mount(q8_cgroup_limits *limits, const char *root, const char *controllers,
                        const char *path, char *line)
{
    /* ID PARENT DEVICE TOP MOUNT_POINT ... - TYPE SOURCE OPTIONS */
    char *tail = strstr(line, " - ");
    char *fields[5], *tail_fields[3];
    if (!tail)
        return;
    *tail = '\0';
    tail += strlen(" - ");
    for (size_t i = 0; i < Q8_LENGTH(fields); i++)
        fields[i] = strsep(&line, " ");
    for (size_t i = 0; i < Q8_LENGTH(tail_fields); i++)
        tail_fields[i] = strsep(&tail, " \n");
    char *top = fields[3], *mount_point = fields[4];
    if (!mount_point || !is_hierarchy(controllers, tail_fields[0], tail_fields[2]))
        return;
    unescape(top);
    unescape(mount_point);
    const size_t length = strcmp(top, "/") == 0 ? 0 : strlen(top);
    if (strncmp(path, top, length) == 0 && (path[length] == '/' || !path[length]))
        apply_ancestry(limits, root, mount_point, path + length);
}

static void apply_hierarchy(q8_cgroup_limits *limits, const char *root, const char *controllers,
                            const char *path)
{
    /* The usual place is always tried, since a sandbox's list of mounts may not match its paths. */
    char usual[128];
    snprintf(usual, sizeof usual, "/sys/fs/cgroup/%.100s", controllers);
    apply_ancestry(limits, root, usual, path);

    FILE *mounts = open_in(root, "proc/self/mountinfo");
    if (!mounts)
        return;
    for (char line[PATH_MAX]; fgets(line, sizeof line, mounts);)
        apply_mount(limits, root, controllers, path, line);
    fclose(mounts);
}

q8_cgroup_limits q8_cgroup_read(const char *root)
{
    q8_cgroup_limits limits = {SIZE_MAX, SIZE_MAX};
    FILE *groups = open_in(root, "proc/self/cgroup");
    if (!groups)
        return limits;
    for (char line[PATH_MAX]; fgets(line, sizeof line, groups);) { /* ID:CONTROLLERS:PATH */
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":");
        if (rest && (!*controllers || strstr(controllers, "cpu") || strstr(controllers, "memory")))
            apply_hierarchy(&limits, root, controllers, strsep(&rest, "\n"));
    }
    fclose(groups);
    return limits;
}
