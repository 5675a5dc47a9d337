/* What the machine and the control group let this process use. */
#pragma once

#include <stddef.h>

/** The CPUs that affinity and the quota allow; at least 1. */
size_t q8_allowed_cpus(void);

/** The smaller of physical memory and the limit, in bytes. */
size_t q8_allowed_memory(void);
