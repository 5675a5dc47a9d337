#include "server/sched/job.h"

#include <uv.h>

/* Waking another worker gains nothing on less. */
enum { WIDE_FROM_NS = 500000 };

static size_t tiles_left(const q8_job *job)
{
    const size_t tiles = job->work.current->tiles;
    return tiles - q8_min(atomic_load(&job->next_tile), tiles);
}

static double cost_left_ns(const q8_job *job)
{
    const q8_pass *pass = job->work.current;
    return (double)pass->cost_ns * (double)tiles_left(job) / (double)pass->tiles;
}

bool q8_job_has_tiles_to_share(const q8_job *job)
{
    return !q8_job_is_over(job) && tiles_left(job) > 0 && !atomic_load(&job->is_short_of_scratch);
}

bool q8_job_is_wide(const q8_job *job)
{
    return q8_job_has_tiles_to_share(job) && !job->work.current->is_serial && tiles_left(job) > 1 &&
           cost_left_ns(job) >= WIDE_FROM_NS;
}

void q8_slice_end(q8_slice *slice)
{
    q8_arena_release(&slice->arena);
    slice->scratch = NULL;
    slice->scratch_bytes = 0;
}

/* Scratch goes once a pass needs none, so that it never crowds out the job's own allocations. */
static q8_status reserve_scratch(q8_slice *slice, const q8_work *work, q8_error *err)
{
    const size_t bytes = work->current->scratch_bytes;
    q8_budget *budget = work->arena->budget;
    if (bytes == 0 || bytes > slice->scratch_bytes || budget != slice->arena.budget)
        q8_slice_end(slice);
    if (bytes <= slice->scratch_bytes)
        return Q8_OK;

    slice->arena.budget = budget;
    slice->scratch = q8_alloc_alone(&slice->arena, bytes, err);
    if (slice->scratch) {
        slice->scratch_bytes = bytes;
        return Q8_OK;
    }
    /* Retrying helps only if others hold the memory. */
    Q8_TRY(q8_arena_check_limit(work->arena, q8_block_bytes(bytes), err));
    return q8_failure(err);
}

/* Claims about Q8_TILE_NS worth of tiles and runs them. */
static q8_status run_claim(q8_job *job, q8_slice *slice, q8_error *err)
{
    const q8_pass *pass = job->work.current;
    if (atomic_load(&job->is_cancelled))
        return q8_fail(err, Q8_ECANCELLED,
                       "the work was dropped: its client had gone, or its time was up");
    Q8_TRY(reserve_scratch(slice, &job->work, err));
    const size_t claim = q8_ceil_div(pass->tiles, 1 + pass->cost_ns / Q8_TILE_NS);
    const size_t begin = atomic_fetch_add(&job->next_tile, claim);
    if (begin >= pass->tiles)
        return Q8_OK;
    return q8_work_run(&job->work, begin, q8_min(begin + claim, pass->tiles), slice->scratch, err);
}

/* Returns whether there is time for more. */
static bool step(q8_job *job, q8_slice *slice)
{
    q8_error err;
    if (run_claim(job, slice, &err) != Q8_OK && !atomic_exchange(&job->has_failed, true))
        job->error = err;
    const unsigned overtime_ns = slice->overtime_ns ? atomic_load(slice->overtime_ns) : 0;
    return uv_hrtime() < slice->deadline_ns + overtime_ns;
}

void q8_job_run_shared(q8_job *job, q8_slice *slice)
{
    q8_error ignored;
    if (q8_job_has_tiles_to_share(job) && reserve_scratch(slice, &job->work, &ignored) != Q8_OK)
        atomic_store(&job->is_short_of_scratch, true);
    while (q8_job_has_tiles_to_share(job) && step(job, slice))
        continue;
}

void q8_job_run_alone(q8_job *job, q8_slice *slice, const q8_pass *stop, bool only_brief)
{
    if (!job->started_ns)
        job->started_ns = uv_hrtime();
    for (bool has_time = true; !q8_job_is_over(job);) {
        if (tiles_left(job) == 0) {
            q8_work_advance(&job->work);
            atomic_store(&job->next_tile, 0);
        } else if (!has_time || job->work.current == stop ||
                   (slice->has_colleagues && q8_job_is_wide(job)) ||
                   (only_brief && cost_left_ns(job) > Q8_SLICE_NS)) {
            return;
        } else {
            has_time = step(job, slice);
        }
    }
    job->finished_ns = uv_hrtime();
}
