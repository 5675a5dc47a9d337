#include "server/sched/job.h"

#include <sched.h>
#include <uv.h>

enum {
    SPLIT_NS = 4000,    /* a shorter pass gains nothing from helpers that are at hand */
    RECRUIT_NS = 75000, /* a worker is woken for each such share of the passes ahead */
    PASSES_AHEAD = 64,
    PATIENCE_NS = 2 * Q8_TILE_NS, /* a helper leaves after this long without a tile */
    OVERTIME_NS = 50 * Q8_SLICE_NS,
    SPINS_PER_YIELD = 256,
};

/* The thread that is waited for may need this very CPU. */
static void spin(unsigned *spins)
{
    if (++*spins % SPINS_PER_YIELD == 0)
        sched_yield();
}

static double cost_left_ns(const q8_passes *passes)
{
    const q8_pass *pass = passes->current;
    return (double)pass->cost_ns * (double)q8_passes_tiles_left(passes) / (double)pass->tiles;
}

static void run_claim(q8_job *job, q8_worker *worker, size_t threads)
{
    q8_error err;
    const q8_status status =
        atomic_load(&job->is_cancelled)
            ? q8_fail(&err, Q8_ECANCELLED,
                      "the work was dropped: its client had gone, or its time was up")
            : q8_passes_run_claim(&job->passes, &worker->scratch, threads, &err);
    if (status != Q8_OK && !atomic_exchange(&job->has_failed, true))
        job->error = err;
}

/* ---- Helping ---- */

/* A helper that cannot get scratch leaves the pass to the others, and keeps none afterwards. */
static void join_pass(q8_worker *worker, q8_worker *leader)
{
    q8_job *job = leader->open_job;
    while (q8_passes_tiles_left(&job->passes) && !atomic_load(&job->has_failed) &&
           !atomic_load(worker->others_wait) &&
           q8_scratch_reserve(&worker->scratch, &job->passes, &(q8_error){0}) == Q8_OK)
        run_claim(job, worker, 1 + atomic_load(&leader->helpers));
    q8_scratch_release(&worker->scratch);
}

void q8_worker_help(q8_worker *worker, q8_worker *leader)
{
    size_t joined = 0;
    unsigned spins = 0;
    uint64_t until_ns = uv_hrtime() + PATIENCE_NS;
    while (atomic_load(&leader->wants_help) && !atomic_load(worker->others_wait) &&
           uv_hrtime() < until_ns) {
        const size_t opening = atomic_load(&leader->opening);
        if (opening % 2 == 0 || opening == joined) {
            spin(&spins);
            continue;
        }
        /* Either the leader sees this and waits, or this sees that the pass has closed. */
        atomic_fetch_add(&leader->inside, 1);
        if (atomic_load(&leader->opening) == opening)
            join_pass(worker, leader);
        atomic_fetch_sub(&leader->inside, 1);
        joined = opening;
        until_ns = uv_hrtime() + PATIENCE_NS;
    }
    atomic_fetch_sub(&leader->helpers, 1);
}

/* ---- Leading ---- */

static bool is_worth_splitting(const q8_pass *pass)
{
    return !pass->is_serial && pass->tiles > 1 && pass->cost_ns >= SPLIT_NS;
}

static void recruit_for(q8_worker *worker, const q8_passes *passes)
{
    double ahead_ns = cost_left_ns(passes);
    const q8_pass *pass = passes->current->next;
    for (size_t i = 0; pass && i < PASSES_AHEAD; i++, pass = pass->next)
        ahead_ns += is_worth_splitting(pass) ? (double)pass->cost_ns : 0;
    const size_t threads = q8_min(q8_passes_tiles_left(passes), (size_t)(ahead_ns / RECRUIT_NS));
    const size_t present = 1 + atomic_load(&worker->helpers);
    if (threads > present) {
        atomic_store(&worker->wants_help, true);
        worker->recruit(worker, threads - present);
    }
}

/* Returns how many threads share the current pass. The leader gets its scratch first. */
static size_t share_pass(q8_worker *worker, q8_job *job)
{
    if (!is_worth_splitting(job->passes.current) ||
        q8_scratch_reserve(&worker->scratch, &job->passes, &(q8_error){0}) != Q8_OK)
        return 1;
    if (atomic_load(worker->idle_count))
        recruit_for(worker, &job->passes);
    const size_t helpers = atomic_load(&worker->helpers);
    if (helpers && atomic_load(&worker->opening) % 2 == 0) {
        worker->open_job = job;
        atomic_fetch_add(&worker->opening, 1);
    }
    return 1 + helpers;
}

static void close_pass(q8_worker *worker)
{
    if (atomic_load(&worker->opening) % 2 == 0)
        return;
    atomic_fetch_add(&worker->opening, 1);
    for (unsigned spins = 0; atomic_load(&worker->inside);)
        spin(&spins);
}

/* Ending a slice idles the helpers, so it runs on while no other job would gain by that. */
static bool has_time(const q8_worker *worker, q8_slice slice)
{
    const bool may_run_on =
        !slice.is_brief && atomic_load(&worker->helpers) && !atomic_load(worker->others_wait);
    return uv_hrtime() < slice.deadline_ns + (may_run_on ? OVERTIME_NS : 0);
}

void q8_worker_lead(q8_worker *worker, q8_job *job, q8_slice slice)
{
    q8_passes *passes = &job->passes;
    job->leader = worker;
    if (!job->started_ns)
        job->started_ns = uv_hrtime();
    for (bool may_go_on = true; !q8_job_is_over(job);) {
        if (q8_passes_tiles_left(passes) == 0) {
            close_pass(worker);
            q8_passes_advance(passes);
        } else if (!may_go_on || passes->current == slice.stop ||
                   (slice.is_brief && cost_left_ns(passes) > Q8_SLICE_NS)) {
            break;
        } else {
            run_claim(job, worker, share_pass(worker, job));
            may_go_on = has_time(worker, slice);
        }
    }
    close_pass(worker);
    if (q8_job_is_over(job))
        job->finished_ns = uv_hrtime();
}

void q8_worker_end_turn(q8_worker *worker)
{
    atomic_store(&worker->wants_help, false);
    q8_scratch_release(&worker->scratch);
}
