/*
 * The only code that queues work on libuv's pool. Its functions are for the loop thread.
 *
 * Each worker is a work item that lasts until the stop, and takes jobs from the queues by itself.
 * New jobs share a turn, and those of one model are merged. A job that outlasts its first slice
 * joins the long ones, which take turns with each other and with the new.
 */
#pragma once

#include <uv.h>

#include "server/sched/job.h"

typedef struct q8_disk_task {
    void (*run)(struct q8_disk_task *task);  /* on the pool; it may block */
    void (*done)(struct q8_disk_task *task); /* afterwards, on the loop thread */
    q8_link link;
} q8_disk_task;

/** Set the first part, zero the rest, and call q8_sched_start(). */
typedef struct {
    uv_loop_t *loop;
    q8_budget *budget; /* for batches */
    size_t threads, max_queue, max_batch_rows;

    size_t job_count;  /* submitted and not done */
    q8_list submitted; /* since the loop last waited */
    uv_prepare_t dispatcher;
    uv_async_t finisher;
    q8_arena arena; /* holds the workers */
    size_t live_workers;
    atomic_int loop_cpu;  /* where the loop thread last waited */
    uv_cond_t loop_waits; /* signalled each time that it is about to */

    uv_mutex_t mutex;            /* guards this paragraph; the atomics may be read without it */
    q8_list new_jobs, long_jobs; /* those that no worker has */
    q8_list done_jobs, idle_workers;
    size_t woken_count; /* of workers that are about to look for a job */
    bool is_turn_of_long, is_stopping;
    atomic_bool others_wait;
    atomic_size_t idle_count;

    q8_list disk_tasks;
    uv_work_t disk_item;
} q8_sched;

/** Sizes the pool, so it must come before any other use of that. */
q8_status q8_sched_start(q8_sched *sched, q8_error *err);

/** Call it once no job is under way. The workers have ended when the loop has run out. */
void q8_sched_stop(q8_sched *sched);

/** Fails with Q8_EBUSY if no further request should be submitted. */
q8_status q8_sched_check_room(const q8_sched *sched, q8_error *err);

/** The job starts before the loop next waits, if a worker is idle. */
void q8_sched_submit(q8_sched *sched, q8_job *job);

/** Disk tasks run one at a time, in order, on a worker of their own. */
void q8_sched_submit_disk(q8_sched *sched, q8_disk_task *task);
