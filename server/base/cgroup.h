/* The limits that control groups, of either version, put on this process. */
#pragma once

#include <stddef.h>

/** SIZE_MAX stands for no limit. */
typedef struct {
    size_t memory; /* in bytes; past it the process is killed or throttled */
    size_t cpus;   /* the quota, rounded up */
} q8_cgroup_limits;

/**
 * The tightest limits of the process's groups and those above them. What cannot be read is no
 * limit. `root` goes before every path, and is "" outside tests.
 */
q8_cgroup_limits q8_cgroup_read(const char *root);
