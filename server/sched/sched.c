#include "server/sched/sched.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "server/sched/batch.h"

enum {
    MAX_JOBS_PER_TURN = 64,
    BATCH_BODY_BYTES = 4 << 20,
    LONGEST_LOOP_WAIT_NS = 10 * Q8_SLICE_NS
};

typedef struct {
    q8_worker worker;
    q8_sched *sched;
    uv_work_t item;
    uv_sem_t wake;
    q8_link link;
    q8_worker *leader; /* whom it was woken to help, or NULL */
    q8_list jobs;      /* of its turn: one long job, or new ones */
} pool_thread;

static q8_job *job_of(q8_link *link)
{
    return Q8_OWNER(link, q8_job, link);
}

static q8_batch *batch_of(q8_job *job)
{
    return job->merged_model ? Q8_OWNER(job, q8_batch, job) : NULL;
}

static q8_link *move_first(q8_list *from, q8_list *to)
{
    q8_link *link = q8_list_pop(from);
    q8_list_append(to, link);
    return link;
}

/* ---- Waking workers ---- */

/* Wakes one for each job that waits, then up to `helpers` for `leader`. It releases the mutex
 * first, which they would only wait for. */
static void unlock_and_wake(q8_sched *sched, q8_worker *leader, size_t helpers)
{
    const size_t waiting = sched->new_jobs.count + sched->long_jobs.count;
    q8_list woken = {0};
    for (; sched->idle_workers.first && (sched->woken_count < waiting || sched->is_stopping);
         sched->woken_count++)
        move_first(&sched->idle_workers, &woken);
    for (; sched->idle_workers.first && helpers; helpers--) {
        Q8_OWNER(move_first(&sched->idle_workers, &woken), pool_thread, link)->leader = leader;
        atomic_fetch_add(&leader->helpers, 1);
    }
    atomic_store(&sched->others_wait, waiting > sched->woken_count);
    atomic_store(&sched->idle_count, sched->idle_workers.count);
    uv_mutex_unlock(&sched->mutex);
    while (woken.first)
        uv_sem_post(&Q8_OWNER(q8_list_pop(&woken), pool_thread, link)->wake);
}

static void recruit(q8_worker *leader, size_t count)
{
    q8_sched *sched = Q8_OWNER(leader, pool_thread, worker)->sched;
    uv_mutex_lock(&sched->mutex);
    unlock_and_wake(sched, leader, count);
}

/* ---- Choosing a turn's jobs, under the mutex ---- */

static bool take_long_job(q8_sched *sched, pool_thread *thread)
{
    if (!sched->long_jobs.first)
        return false;
    q8_batch *batch = batch_of(job_of(move_first(&sched->long_jobs, &thread->jobs)));
    if (batch)
        q8_batch_cancel_if_abandoned(batch);
    return true;
}

static const q8_model *mergeable_model(const q8_sched *sched, const q8_job *job)
{
    const bool can_merge = job->call && sched->max_batch_rows > 1 &&
                           !atomic_load(&job->is_cancelled) &&
                           job->call->message.body.size <= Q8_MERGED_BODY_BYTES;
    return can_merge ? job->call->model : NULL;
}

/* While even a model's batch has to wait for a worker, its next calls gather for one more batch. */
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

/* Takes this worker's share of the new jobs, so that every woken one gets some. */
static bool take_new_jobs(q8_sched *sched, pool_thread *thread)
{
    size_t share = q8_ceil_div(sched->new_jobs.count, 1 + sched->woken_count);
    q8_link *link = sched->new_jobs.first;
    while (link && share && thread->jobs.count < MAX_JOBS_PER_TURN) {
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
        q8_list_append(&thread->jobs, taken);
    }
    return thread->jobs.count > 0;
}

static bool take_jobs(q8_sched *sched, pool_thread *thread)
{
    const bool takes_long = sched->is_turn_of_long && take_long_job(sched, thread);
    sched->is_turn_of_long = !takes_long && take_new_jobs(sched, thread);
    return takes_long || sched->is_turn_of_long || take_long_job(sched, thread);
}

/* ---- A worker's life ---- */

/* The system may keep a thread that never blocks on a CPU for many slices, even if it yields. So a
 * worker on the loop thread's CPU lets the loop go round before it goes on with a long job. */
static void make_way_for_loop(q8_sched *sched)
{
    if (sched_getcpu() != atomic_load(&sched->loop_cpu))
        return;
    uv_mutex_lock(&sched->mutex);
    uv_async_send(&sched->finisher);
    uv_cond_timedwait(&sched->loop_waits, &sched->mutex, LONGEST_LOOP_WAIT_NS);
    uv_mutex_unlock(&sched->mutex);
}

static void run_turn(pool_thread *thread)
{
    if (job_of(thread->jobs.first)->started_ns)
        make_way_for_loop(thread->sched);
    const q8_slice slice = {uv_hrtime() + Q8_SLICE_NS, .is_brief = thread->jobs.count > 1};
    for (q8_link *link = thread->jobs.first; link; link = link->next) {
        q8_worker_lead(&thread->worker, job_of(link), slice);
        if (uv_hrtime() >= slice.deadline_ns)
            break;
    }
    q8_worker_end_turn(&thread->worker);
}

static void put_back(q8_sched *sched, q8_job *job)
{
    q8_list_append(q8_job_is_over(job) ? &sched->done_jobs : &sched->long_jobs, &job->link);
}

/* The members of a batch that is over go on by themselves, if they are not over too. */
static void end_turn(q8_sched *sched, pool_thread *thread)
{
    for (q8_link *newer = sched->new_jobs.first; thread->jobs.first;) {
        q8_job *job = job_of(q8_list_pop(&thread->jobs));
        q8_batch *batch = batch_of(job);
        if (!job->started_ns) {
            q8_list_insert(&sched->new_jobs, &job->link, newer);
        } else if (batch && q8_job_is_over(job)) {
            for (size_t i = 0; i < batch->count; i++)
                put_back(sched, batch->members[i]);
            q8_batch_free(batch);
        } else {
            put_back(sched, job);
        }
    }
}

static void work_until_stopped(uv_work_t *item)
{
    pool_thread *thread = Q8_OWNER(item, pool_thread, item);
    q8_sched *sched = thread->sched;
    for (bool was_woken = false, has_ended = false; !has_ended;) {
        uv_mutex_lock(&sched->mutex);
        sched->woken_count -= was_woken;
        const size_t done_before = sched->done_jobs.count;
        end_turn(sched, thread);
        const bool has_finished_any = sched->done_jobs.count > done_before;
        const bool has_jobs = take_jobs(sched, thread);
        has_ended = !has_jobs && sched->is_stopping;
        if (!has_jobs && !has_ended) /* the one with the warmest cache is woken first */
            q8_list_insert(&sched->idle_workers, &thread->link, sched->idle_workers.first);
        unlock_and_wake(sched, NULL, 0);
        if (has_finished_any)
            uv_async_send(&sched->finisher);

        was_woken = false;
        if (has_jobs) {
            run_turn(thread);
        } else if (!has_ended) {
            uv_sem_wait(&thread->wake);
            was_woken = !thread->leader;
            if (thread->leader)
                q8_worker_help(&thread->worker, thread->leader);
            thread->leader = NULL;
        }
    }
}

/* ---- On the loop thread ---- */

static void finish_jobs(uv_async_t *finisher)
{
    q8_sched *sched = Q8_OWNER(finisher, q8_sched, finisher);
    uv_mutex_lock(&sched->mutex);
    q8_list done = sched->done_jobs;
    sched->done_jobs = (q8_list){0};
    uv_mutex_unlock(&sched->mutex);
    while (done.first) {
        q8_job *job = job_of(q8_list_pop(&done));
        sched->job_count--;
        job->done(job);
    }
}

/* Dispatching only now lets the requests that arrived together leave together. */
static void before_waiting(uv_prepare_t *dispatcher)
{
    q8_sched *sched = Q8_OWNER(dispatcher, q8_sched, dispatcher);
    atomic_store(&sched->loop_cpu, sched_getcpu());
    if (sched->submitted.first) {
        uv_mutex_lock(&sched->mutex);
        while (sched->submitted.first)
            move_first(&sched->submitted, &sched->new_jobs);
        unlock_and_wake(sched, NULL, 0);
    }
    uv_cond_broadcast(&sched->loop_waits);
}

q8_status q8_sched_check_room(const q8_sched *sched, q8_error *err)
{
    if (sched->job_count < q8_size_add(sched->threads, sched->max_queue))
        return Q8_OK;
    return q8_fail(err, Q8_EBUSY, "the queue is full: --max-queue is %zu; try again shortly",
                   sched->max_queue);
}

void q8_sched_submit(q8_sched *sched, q8_job *job)
{
    job->submitted_ns = uv_hrtime();
    sched->job_count++;
    q8_list_append(&sched->submitted, &job->link);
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

static void after_worker(uv_work_t *item, int status)
{
    (void)status;
    pool_thread *thread = Q8_OWNER(item, pool_thread, item);
    q8_sched *sched = thread->sched;
    uv_sem_destroy(&thread->wake);
    if (--sched->live_workers == 0) {
        uv_mutex_destroy(&sched->mutex);
        uv_cond_destroy(&sched->loop_waits);
        q8_arena_release(&sched->arena);
    }
}

q8_status q8_sched_start(q8_sched *sched, q8_error *err)
{
    char pool_size[24];
    snprintf(pool_size, sizeof pool_size, "%zu", sched->threads + 1);
    setenv("UV_THREADPOOL_SIZE", pool_size, 1);
    pool_thread *threads = q8_alloc_zeroed(&sched->arena, sched->threads, sizeof *threads, err);
    Q8_TRY_ALLOC(threads, err);
    uv_prepare_init(sched->loop, &sched->dispatcher);
    uv_prepare_start(&sched->dispatcher, before_waiting);
    uv_async_init(sched->loop, &sched->finisher, finish_jobs);
    uv_mutex_init(&sched->mutex);
    uv_cond_init(&sched->loop_waits);
    for (; sched->live_workers < sched->threads; sched->live_workers++) {
        pool_thread *thread = &threads[sched->live_workers];
        thread->sched = sched;
        thread->worker.others_wait = &sched->others_wait;
        thread->worker.idle_count = &sched->idle_count;
        thread->worker.recruit = recruit;
        uv_sem_init(&thread->wake, 0);
        uv_queue_work(sched->loop, &thread->item, work_until_stopped, after_worker);
    }
    return Q8_OK;
}

void q8_sched_stop(q8_sched *sched)
{
    if (sched->live_workers == 0)
        return;
    uv_prepare_stop(&sched->dispatcher);
    uv_mutex_lock(&sched->mutex);
    sched->is_stopping = true;
    unlock_and_wake(sched, NULL, 0);
}
