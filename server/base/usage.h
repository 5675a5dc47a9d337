/*
 * How a model has been used: the one set of counters behind /metrics and the statistics of /v2.
 * Only the loop thread touches them, so counting takes no lock.
 */
#pragma once

#include "kernels/base/memory.h"

enum { Q8_BUCKETS = 20 };

/** The upper bounds of buckets, for times in nanoseconds and for numbers of rows. */
extern const uint64_t q8_time_bounds[Q8_BUCKETS], q8_row_bounds[Q8_BUCKETS];

typedef struct {
    uint64_t count, sum;
} q8_tally;

typedef struct {
    q8_tally total;
    uint64_t buckets[Q8_BUCKETS]; /* not cumulative; what is past the last is only in `total` */
} q8_histogram;

static inline void q8_tally_add(q8_tally *tally, uint64_t value)
{
    tally->count++;
    tally->sum += value;
}

void q8_histogram_add(q8_histogram *histogram, const uint64_t *bounds, uint64_t value);

/** The requests of one route that had one status. The strings are static. */
typedef struct q8_request_count {
    const char *method, *pattern;
    unsigned status;
    uint64_t count;
    struct q8_request_count *next;
} q8_request_count;

typedef struct {
    q8_arena arena; /* holds the usage and its counts */
    q8_request_count *requests;

    /* Of the calls that succeeded. */
    q8_histogram duration_ns, queue_ns, compute_ns;
    uint64_t rows, tokens, truncated_texts;
    uint64_t last_call_ns; /* by uv_hrtime(), or 0 */

    q8_tally failures_ns;
    q8_histogram batch_rows; /* of each run, merged or not */
} q8_usage;

/** Makes `*usage` if it is NULL. Returns it, or NULL if there is no memory. */
q8_usage *q8_usage_get(q8_usage **usage);

/** Takes NULL. */
void q8_usage_free(q8_usage *usage);

/** The strings are compared by address. Without memory for a new count, the request is missed. */
void q8_usage_count_request(q8_usage *usage, const char *method, const char *pattern,
                            unsigned status);

/** Attempts to put a model into service. */
typedef struct {
    uint64_t successes, failures;
} q8_outcomes;

static inline void q8_outcomes_add(q8_outcomes *outcomes, bool is_success)
{
    ++*(is_success ? &outcomes->successes : &outcomes->failures);
}
