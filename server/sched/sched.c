#include "server/sched/sched.h"

#include <stdio.h>
#include <stdlib.h>

#include "server/sched/batch.h"

enum {
    MAX_JOBS_PER_ITEM = 64,
    BATCH_BODY_BYTES = 4 << 20,
    RIVALS_OVERTIME_NS = 7 * Q8_SLICE_NS,
    LONE_OVERTIME_NS = 50 * Q8_SLICE_NS,
};

/* One of the `threads` work items that may be under way. */
struct q8_worker {
    uv_work_t item;
    q8_sched *sched;
    q8_link link;
    q8_slice slice;
    q8_job *long_job; /* or NULL, and then: */
    q8_list new_jobs;
};

static q8_job *job_of(q8_link *link)
{
    return Q8_OWNER(link, q8_job, link);
}

/* ---- On the pool ---- */

static void run_item(uv_work_t *item)
{
    q8_worker *worker = Q8_OWNER(item, q8_worker, item);
    q8_slice *slice = &worker->slice;
    slice->deadline_ns = uv_hrtime() + Q8_SLICE_NS;
    slice->overtime_ns = worker->long_job ? &worker->sched->overtime_ns : NULL;
    if (worker->long_job && worker->long_job->is_shared)
        q8_job_run_shared(worker->long_job, slice);
    else if (worker->long_job)
        q8_job_run_alone(worker->long_job, slice, NULL, false);
    for (q8_link *link = worker->new_jobs.first; link; link = link->next) {
        q8_job_run_alone(job_of(link), slice, NULL, worker->new_jobs.count > 1);
        if (uv_hrtime() >= slice->deadline_ns)
            break;
    }
    q8_slice_end(slice);
}

/* ---- After an item ---- */

static void finish_job(q8_sched *sched, q8_job *job)
{
    if (!job->finished_ns)
        job->finished_ns = uv_hrtime();
    sched->job_count--;
    job->done(job);
}

static void dissolve_batch(q8_sched *sched, q8_batch *batch)
{
    for (size_t i = 0; i < batch->count; i++) {
        if (q8_job_is_over(batch->members[i]))
            finish_job(sched, batch->members[i]);
        else
            q8_list_append(&sched->long_jobs, &batch->members[i]->link);
    }
    q8_batch_free(batch);
}

static void retire(q8_sched *sched, q8_job *job)
{
    if (job->merged_model)
        dissolve_batch(sched, Q8_OWNER(job, q8_batch, job));
    else
        finish_job(sched, job);
}

static void dispatch(q8_sched *sched);

static void after_item(uv_work_t *item, int status)
{
    (void)status;
    q8_worker *worker = Q8_OWNER(item, q8_worker, item);
    q8_sched *sched = worker->sched;
    q8_job *job = worker->long_job;
    worker->long_job = NULL;
    if (job && --job->workers == 0 && q8_job_is_over(job)) {
        q8_list_remove(&sched->long_jobs, &job->link);
        retire(sched, job);
    }
    for (q8_link *newer = sched->new_jobs.first; worker->new_jobs.first;) {
        job = job_of(worker->new_jobs.first);
        q8_list_remove(&worker->new_jobs, &job->link);
        if (q8_job_is_over(job))
            retire(sched, job);
        else if (job->started_ns)
            q8_list_append(&sched->long_jobs, &job->link);
        else
            q8_list_insert(&sched->new_jobs, &job->link, newer);
    }
    q8_list_insert(&sched->idle_workers, &worker->link, sched->idle_workers.first);
    dispatch(sched);
}

/* ---- Filling an item ---- */

static bool take_long_job(q8_sched *sched, q8_worker *worker)
{
    for (q8_link *link = sched->long_jobs.first; link; link = link->next) {
        q8_job *job = job_of(link);
        if (job->workers == 0)
            job->is_shared = sched->threads > 1 && q8_job_is_wide(job);
        else if (!job->is_shared || !q8_job_has_tiles_to_share(job))
            continue;
        if (job->merged_model)
            q8_batch_cancel_if_abandoned(Q8_OWNER(job, q8_batch, job));
        job->workers++;
        worker->long_job = job;
        q8_list_move_to_end(&sched->long_jobs, link);
        return true;
    }
    return false;
}

static const q8_model *mergeable_model(const q8_sched *sched, const q8_job *job)
{
    const bool can_merge = job->call && sched->max_batch_rows > 1 &&
                           !atomic_load(&job->is_cancelled) &&
                           job->call->message.body.size <= Q8_MERGED_BODY_BYTES;
    return can_merge ? job->call->model : NULL;
}

/* While a model's batch is streaming its weights, its next calls gather for one more batch. */
static bool is_gathering(const q8_sched *sched, const q8_job *job)
{
    const q8_model *model = mergeable_model(sched, job);
    for (q8_link *link = sched->long_jobs.first; model && link; link = link->next) {
        if (job_of(link)->merged_model == model)
            return true;
    }
    return false;
}

/* Returns a batch of the job at `first` and later ones of its model, or NULL with nothing moved. */
static q8_batch *gather_batch(q8_sched *sched, q8_link *first, size_t limit)
{
    const q8_model *model = job_of(first)->call->model;
    limit = q8_min(limit, sched->max_batch_rows);
    q8_batch *batch = q8_batch_new(sched->budget, limit, sched->max_batch_rows);
    if (!batch)
        return NULL;
    size_t bytes = 0;
    for (q8_link *link = first; link && batch->count < limit && bytes < BATCH_BODY_BYTES;
         link = link->next) {
        if (mergeable_model(sched, job_of(link)) == model) {
            batch->members[batch->count++] = job_of(link);
            bytes += job_of(link)->call->message.body.size;
        }
    }
    q8_error err;
    if (q8_batch_begin(batch, &err) != Q8_OK) {
        q8_batch_free(batch);
        return NULL;
    }
    q8_list_insert(&sched->new_jobs, &batch->job.link, first);
    for (size_t i = 0; i < batch->count; i++)
        q8_list_remove(&sched->new_jobs, &batch->members[i]->link);
    return batch;
}

/* Takes this worker's share of the new jobs, so that every idle one gets some. */
static bool take_new_jobs(q8_sched *sched, q8_worker *worker)
{
    size_t share = q8_ceil_div(sched->new_jobs.count, sched->idle_workers.count);
    q8_link *link = sched->new_jobs.first;
    while (link && share && worker->new_jobs.count < MAX_JOBS_PER_ITEM) {
        if (is_gathering(sched, job_of(link))) {
            link = link->next;
            continue;
        }
        q8_batch *batch =
            mergeable_model(sched, job_of(link)) ? gather_batch(sched, link, share) : NULL;
        q8_link *taken = batch ? &batch->job.link : link;
        share -= batch ? batch->count : 1;
        link = taken->next;
        q8_list_remove(&sched->new_jobs, taken);
        q8_list_append(&worker->new_jobs, taken);
    }
    return worker->new_jobs.count > 0;
}

/*
 * Workers that sleep after every slice are often woken on the CPU of a colleague, while another
 * stands idle. So slices grow longer for as long as no new job could use a worker.
 */
static unsigned allowed_overtime_ns(const q8_sched *sched)
{
    if (sched->threads == 1)
        return 0;
    for (q8_link *link = sched->new_jobs.first; link; link = link->next) {
        if (!is_gathering(sched, job_of(link)))
            return 0;
    }
    return sched->long_jobs.count > 1 ? RIVALS_OVERTIME_NS : LONE_OVERTIME_NS;
}

static void dispatch(q8_sched *sched)
{
    while (sched->idle_workers.first) {
        q8_worker *worker = Q8_OWNER(sched->idle_workers.first, q8_worker, link);
        if (!(sched->is_turn_of_long && take_long_job(sched, worker)) &&
            !take_new_jobs(sched, worker) && !take_long_job(sched, worker))
            break;
        sched->is_turn_of_long = !worker->long_job;
        q8_list_remove(&sched->idle_workers, &worker->link);
        uv_queue_work(sched->loop, &worker->item, run_item, after_item);
    }
    atomic_store(&sched->overtime_ns, allowed_overtime_ns(sched));
}

/* Dispatching only now lets the requests that arrived together leave together. */
static void before_waiting(uv_prepare_t *dispatcher)
{
    uv_prepare_stop(dispatcher);
    dispatch(Q8_OWNER(dispatcher, q8_sched, dispatcher));
}

q8_status q8_sched_check_room(const q8_sched *sched, q8_error *err)
{
    if (sched->job_count < q8_add(sched->threads, sched->max_queue))
        return Q8_OK;
    return q8_fail(err, Q8_EBUSY, "the queue is full: --max-queue is %zu; try again shortly",
                   sched->max_queue);
}

void q8_sched_submit(q8_sched *sched, q8_job *job)
{
    job->submitted_ns = uv_hrtime();
    sched->job_count++;
    q8_list_append(&sched->new_jobs, &job->link);
    uv_prepare_start(&sched->dispatcher, before_waiting);
}

/* ---- The disk ---- */

static void run_disk_item(uv_work_t *item)
{
    q8_disk_task *task = item->data;
    task->run(task);
}

static void start_disk_item(q8_sched *sched);

static void after_disk_item(uv_work_t *item, int status)
{
    (void)status;
    q8_sched *sched = Q8_OWNER(item, q8_sched, disk_item);
    q8_disk_task *task = item->data;
    q8_list_remove(&sched->disk_tasks, &task->link);
    if (sched->disk_tasks.first)
        start_disk_item(sched);
    task->done(task);
}

static void start_disk_item(q8_sched *sched)
{
    sched->disk_item.data = Q8_OWNER(sched->disk_tasks.first, q8_disk_task, link);
    uv_queue_work(sched->loop, &sched->disk_item, run_disk_item, after_disk_item);
}

void q8_sched_submit_disk(q8_sched *sched, q8_disk_task *task)
{
    q8_list_append(&sched->disk_tasks, &task->link);
    if (sched->disk_tasks.count == 1)
        start_disk_item(sched);
}

/* ---- Start and stop ---- */

q8_status q8_sched_start(q8_sched *sched, q8_error *err)
{
    char pool_size[24];
    snprintf(pool_size, sizeof pool_size, "%zu", sched->threads + 1);
    setenv("UV_THREADPOOL_SIZE", pool_size, 1);
    uv_prepare_init(sched->loop, &sched->dispatcher);
    sched->workers = q8_alloc_zeroed(&sched->arena, sched->threads, sizeof(q8_worker), err);
    if (!sched->workers)
        return q8_failure(err);
    for (size_t i = 0; i < sched->threads; i++) {
        q8_worker *worker = &sched->workers[i];
        worker->sched = sched;
        worker->slice.has_colleagues = sched->threads > 1;
        q8_list_append(&sched->idle_workers, &worker->link);
    }
    return Q8_OK;
}

void q8_sched_stop(q8_sched *sched)
{
    q8_arena_release(&sched->arena);
}
