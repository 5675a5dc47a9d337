#include "server/base/usage.h"

#define US UINT64_C(1000)
#define MS (1000 * US)

const uint64_t q8_time_bounds[Q8_BUCKETS] = {
    10 * US,   25 * US,   50 * US,   100 * US,  250 * US,   500 * US,   1 * MS,
    2500 * US, 5 * MS,    10 * MS,   25 * MS,   50 * MS,    100 * MS,   250 * MS,
    500 * MS,  1000 * MS, 2500 * MS, 5000 * MS, 10000 * MS, 60000 * MS,
};

const uint64_t q8_row_bounds[Q8_BUCKETS] = {
    1,    2,    4,    8,    16,    32,    64,    128,    256,    512,
    1024, 2048, 4096, 8192, 16384, 32768, 65536, 131072, 262144, 1048576,
};

void q8_histogram_add(q8_histogram *histogram, const uint64_t *bounds, uint64_t value)
{
    q8_tally_add(&histogram->total, value);
    size_t bucket = 0;
    while (bucket < Q8_BUCKETS && value > bounds[bucket])
        bucket++;
    if (bucket < Q8_BUCKETS)
        histogram->buckets[bucket]++;
}

q8_usage *q8_usage_get(q8_usage **usage)
{
    if (*usage)
        return *usage;
    q8_arena arena = {0};
    *usage = q8_alloc_alone(&arena, sizeof **usage, &(q8_error){0});
    if (*usage)
        **usage = (q8_usage){.arena = arena};
    return *usage;
}

void q8_usage_free(q8_usage *usage)
{
    if (usage)
        q8_arena_release(&usage->arena);
}

void q8_usage_count_request(q8_usage *usage, const char *method, const char *pattern,
                            unsigned status)
{
    q8_request_count **link = &usage->requests;
    for (; *link; link = &(*link)->next) {
        if ((*link)->pattern == pattern && (*link)->method == method && (*link)->status == status) {
            (*link)->count++;
            return;
        }
    }
    *link = q8_alloc_alone(&usage->arena, sizeof **link, &(q8_error){0});
    if (*link)
        **link = (q8_request_count){method, pattern, status, 1, NULL};
}
