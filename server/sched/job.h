/* A job is a list of passes on its way through the pool. One worker at a time leads it. */
#pragma once

#include "proto/call/call.h"
#include "server/base/list.h"

enum { Q8_SLICE_NS = 1000000 };

typedef struct q8_worker q8_worker;

/** Set the first part and zero the rest. */
typedef struct q8_job {
    q8_passes passes;
    void (*done)(struct q8_job *job); /* called once, on the loop thread */
    q8_call *call;                    /* a call of a model that may be merged, or NULL */
    atomic_bool is_cancelled;         /* set it at any time to drop what is left */

    q8_error error; /* Q8_OK unless the job failed */
    uint64_t submitted_ns, started_ns, finished_ns;
    size_t merged_rows; /* of the shared run that this job led, or 0 */

    q8_link link;
    const q8_model *merged_model; /* of a batch */
    q8_worker *leader;            /* while it runs */
    atomic_bool has_failed;
} q8_job;

/**
 * A thread of the pool, as jobs see it. The leader of a job runs its stages and advances its
 * passes. It opens each pass that is worth splitting to its helpers, which spin between passes, so
 * that even a few microseconds can be shared. The scheduler sets the first part and zeroes the
 * rest.
 */
struct q8_worker {
    const atomic_bool *others_wait;                   /* a job has no worker */
    const atomic_size_t *idle_count;                  /* of workers that could help */
    void (*recruit)(q8_worker *leader, size_t count); /* adds up to that many to `helpers` */

    q8_scratch scratch;
    atomic_bool wants_help;
    atomic_size_t helpers; /* that follow it, or are on their way */
    atomic_size_t inside;  /* how many of those are in the open pass */
    atomic_size_t opening; /* counts up, and is odd while a pass is open */
    q8_job *open_job;
};

/** How far to run a job. */
typedef struct {
    uint64_t deadline_ns;
    const q8_pass *stop; /* or NULL: a pass that is not to be begun */
    bool is_brief;       /* nor is a pass that would outlast a slice */
} q8_slice;

static inline bool q8_job_is_over(const q8_job *job)
{
    return !job->passes.current || atomic_load(&job->has_failed);
}

/** Runs a job until it is over or the slice ends. No other thread touches it after the return. */
void q8_worker_lead(q8_worker *worker, q8_job *job, q8_slice slice);

/** Follows a leader that has recruited it, for as long as that is of use. */
void q8_worker_help(q8_worker *worker, q8_worker *leader);

/** Lets its helpers go, and frees its scratch space. */
void q8_worker_end_turn(q8_worker *worker);
