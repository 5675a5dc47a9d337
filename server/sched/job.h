/* A job is work on its way through the pool; a slice is what one worker does of it at a time. */
#ifndef Q8_JOB_H
#define Q8_JOB_H

#include "proto/call/call.h"
#include "server/base/list.h"

enum { Q8_SLICE_NS = 1000000 };

/** Set the first part and zero the rest. */
typedef struct q8_job {
    q8_work work;
    void (*done)(struct q8_job *job); /* called once, on the loop thread */
    q8_call *call;                    /* a call of a model that may be merged, or NULL */
    atomic_bool is_cancelled;         /* set it at any time to drop what is left */

    q8_error error; /* Q8_OK unless the job failed */
    uint64_t submitted_ns, started_ns, finished_ns;
    size_t merged_rows; /* of the shared run that this job led, or 0 */

    q8_link link;
    const q8_model *merged_model; /* of a batch */
    atomic_size_t next_tile;
    atomic_bool has_failed;
    atomic_bool is_short_of_scratch; /* for several workers, so it goes on with one */
    size_t workers;
    bool is_shared; /* its workers split the current pass; otherwise there is at most one */
} q8_job;

/** A worker's means. */
typedef struct {
    q8_arena arena; /* draws on the budget of the job that it serves */
    void *scratch;
    size_t scratch_bytes;
    uint64_t deadline_ns;
    const atomic_uint *overtime_ns; /* or NULL: how far past the deadline it may go just now */
    bool has_colleagues;
} q8_slice;

static inline bool q8_job_is_over(const q8_job *job)
{
    return !job->work.current || atomic_load(&job->has_failed);
}

/** True if what is left of the current pass is worth splitting among workers. */
bool q8_job_is_wide(const q8_job *job);

/** True if the current pass has tiles that no worker has claimed, and one more may join. */
bool q8_job_has_tiles_to_share(const q8_job *job);

/**
 * Runs a job that no other thread touches, until it is over, time is up, or it comes to the pass
 * `stop` or to a wide one. If `only_brief`, it also stops before a pass of more than a slice.
 */
void q8_job_run_alone(q8_job *job, q8_slice *slice, const q8_pass *stop, bool only_brief);

/** Runs tiles of the current pass beside other workers, until none is left or time is up. */
void q8_job_run_shared(q8_job *job, q8_slice *slice);

/** Frees the scratch space. */
void q8_slice_end(q8_slice *slice);

#endif
