#include "server/base/machine.h"

#include <sched.h>
#include <unistd.h>

#include "kernels/base/size.h"
#include "server/base/cgroup.h"

size_t q8_allowed_cpus(void)
{
    cpu_set_t set;
    const long count = sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set)
                                                                   : sysconf(_SC_NPROCESSORS_ONLN);
    return q8_min(count > 0 ? (size_t)count : 1, q8_cgroup_read("").cpus);
}

size_t q8_allowed_memory(void)
{
    const size_t physical =
        q8_size_mul((size_t)sysconf(_SC_PHYS_PAGES), (size_t)sysconf(_SC_PAGESIZE));
    return q8_min(physical, q8_cgroup_read("").memory);
}
