/*
 * The scheduler, with real threads. Tests wait for events, never for a time, so a scheduler that
 * does not do what they wait for shows as a timeout. Only the loop thread asserts.
 */
#include <unistd.h>

#include "calls_rig.h"
#include "proto/api/native.h"
#include "server/sched/sched.h"

#define MODEL "{'steps': [{'op': 'linear', 'weight': <5,4>}]}"

typedef struct {
    q8_job job;
    q8_arena arena;
    test_call *call; /* or NULL */
    const char *body;
    int done_count;
} test_job;

static uv_loop_t loop;
static q8_sched sched;
static uv_thread_t loop_thread;
static test_job jobs[16];
static size_t job_count;
static uv_sem_t arrived, gate;
static char trace[16]; /* one thread writes it at a time */

static bool is_on(uv_thread_t thread)
{
    const uv_thread_t self = uv_thread_self();
    return uv_thread_equal(&self, &thread);
}

/* Returns when all workers are idle. libuv sizes its pool once, so each test needs a process. */
static void start(size_t threads, size_t max_batch_rows)
{
    static q8_budget budget = {.limit = SIZE_MAX};
    loop_thread = uv_thread_self();
    ck_assert(!uv_loop_init(&loop) && !uv_sem_init(&arrived, 0) && !uv_sem_init(&gate, 0));
    sched = (q8_sched){.loop = &loop,
                       .budget = &budget,
                       .threads = threads,
                       .max_queue = 2,
                       .max_batch_rows = max_batch_rows};
    ASSERT_OK(q8_sched_start(&sched, &err));
    while (atomic_load(&sched.idle_count) < threads)
        uv_sleep(1);
}

static void close_handle(uv_handle_t *handle, void *unused)
{
    (void)unused;
    uv_close(handle, NULL);
}

/* After every test: the workers end, and each job has had exactly one `done`. */
static void stop(void)
{
    q8_sched_stop(&sched);
    uv_walk(&loop, close_handle, NULL);
    uv_run(&loop, UV_RUN_DEFAULT);
    ck_assert_int_eq(uv_loop_close(&loop), 0);
    ck_assert_uint_eq(atomic_load(&sched.budget->used), 0);
    for (size_t i = 0; i < job_count; i++) {
        ck_assert_int_eq(jobs[i].done_count, 1);
        q8_arena_release(&jobs[i].arena);
    }
}

static void count_done(q8_job *job)
{
    ck_assert(is_on(loop_thread));
    Q8_OWNER(job, test_job, job)->done_count++;
}

static test_job *new_job(void)
{
    ck_assert_uint_lt(job_count, Q8_LENGTH(jobs));
    test_job *made = &jobs[job_count++];
    made->job = (q8_job){.passes.arena = &made->arena, .done = count_done};
    return made;
}

static test_job *then(test_job *job, q8_stage_fn *stage, void *context)
{
    ASSERT_OK(q8_passes_then(&job->job.passes, stage, context, &err));
    return job;
}

/* Adds the stages of a call. */
static test_job *then_call(test_job *job, const q8_model *model, const char *body)
{
    job->body = expanded(body);
    job->call = new_call(model, job->body, "");
    job->job.call = &job->call->call;
    job->job.call->passes = &job->job.passes;
    job->job.passes.arena = &job->call->arena;
    ASSERT_OK(q8_call_begin(job->job.call, &err));
    return job;
}

static test_job *submit(test_job *job)
{
    q8_sched_submit(&sched, &job->job);
    return job;
}

static test_job *submit_rows(const q8_model *model, int rows)
{
    return submit(then_call(new_job(), model, TEXT("{'input': <%d,4>}", rows)));
}

static void dispatch(void)
{
    uv_run(&loop, UV_RUN_NOWAIT);
}

static void finish_all(void)
{
    while (sched.job_count)
        uv_run(&loop, UV_RUN_ONCE);
}

static void assert_answered(const test_job *job)
{
    ck_assert_msg(job->job.error.status == Q8_OK, "%s", job->job.error.message);
    assert_lone_reply(job->call, job->body);
}

static q8_status note(void *letter, q8_error *failure)
{
    (void)failure;
    trace[strlen(trace)] = *(char *)letter;
    return Q8_OK;
}

static q8_status wait_at_gate(void *unused, q8_error *failure)
{
    (void)unused, (void)failure;
    uv_sem_post(&arrived);
    uv_sem_wait(&gate);
    return Q8_OK;
}

static test_job *new_gated_job(void)
{
    return then(new_job(), wait_at_gate, NULL);
}

/* Returns when a worker is held at the job's gate. */
static test_job *hold_worker(test_job *gated)
{
    submit(gated);
    dispatch();
    uv_sem_wait(&arrived);
    return gated;
}

/* The held worker finds all that was submitted meanwhile waiting. */
static void open_gate_and_finish(void)
{
    dispatch();
    uv_sem_post(&gate);
    finish_all();
}

/* ---- Passes ---- */

enum { PASSES = 6, TILES = 50 };

typedef struct tally {
    const struct tally *before;
    bool is_serial;
    atomic_int runs[TILES];
    atomic_size_t ended;
    atomic_bool was_out_of_turn;
} tally;

static q8_status count_tiles(void *context, size_t begin, size_t end, void *scratch,
                             q8_error *failure)
{
    (void)scratch, (void)failure;
    tally *self = context;
    if ((self->before && self->before->ended != TILES) ||
        (self->is_serial && self->ended != begin) || is_on(loop_thread))
        self->was_out_of_turn = true;
    usleep(begin % 3 ? 20 : 300); /* so that the threads overlap, and end at different times */
    for (size_t tile = begin; tile < end; tile++)
        self->runs[tile]++;
    self->ended += end - begin;
    return Q8_OK;
}

static void submit_tallied(tally *tallies)
{
    test_job *job = new_job();
    for (size_t i = 0; i < PASSES; i++) {
        tallies[i].before = i ? &tallies[i - 1] : NULL;
        tallies[i].is_serial = i == PASSES / 2;
        const q8_pass pass = {.run = count_tiles,
                              .context = &tallies[i],
                              .tiles = TILES,
                              .cost_ns = 8 * Q8_TILE_NS,
                              .is_serial = tallies[i].is_serial};
        ASSERT_OK(q8_passes_add(&job->job.passes, &pass, &err));
    }
    submit(job);
}

START_TEST(each_tile_runs_once_and_after_the_pass_before)
{
    static tally tallies[Q8_LENGTH(jobs)][PASSES];
    start(1U << _i, 1);
    /* First one job at a time, which has helpers, then more jobs than threads. */
    for (size_t i = 0; i < Q8_LENGTH(jobs); i++) {
        submit_tallied(tallies[i]);
        if (i < Q8_LENGTH(jobs) / 2)
            finish_all();
    }
    finish_all();
    for (size_t i = 0; i < Q8_LENGTH(jobs); i++) {
        ck_assert_int_eq(jobs[i].job.error.status, Q8_OK);
        for (const tally *pass = tallies[i]; pass < tallies[i] + PASSES; pass++) {
            size_t run_once = 0;
            for (size_t tile = 0; tile < TILES; tile++)
                run_once += pass->runs[tile] == 1;
            ck_assert_uint_eq(run_once, TILES);
            ck_assert(!pass->was_out_of_turn);
        }
    }
}
END_TEST

START_TEST(workers_advance_a_job_without_the_loop)
{
    static tally tallies[100];
    start(1U << _i, 1);
    test_job *job = new_job();
    for (size_t i = 0; i < Q8_LENGTH(tallies); i++) {
        const q8_pass pass = {
            .run = count_tiles, .context = &tallies[i], .tiles = TILES, .cost_ns = Q8_TILE_NS};
        ASSERT_OK(q8_passes_add(&job->job.passes, &pass, &err));
        if (i % 10 == 0)
            then(job, note, "s");
    }
    hold_worker(then(job, wait_at_gate, NULL)); /* the loop runs once, and does not wait */
    ck_assert_str_eq(trace, "ssssssssss");
    ck_assert_uint_eq(tallies[Q8_LENGTH(tallies) - 1].ended, TILES);
    open_gate_and_finish();
}
END_TEST

/* Helpers may come too late for any one pass, so there are passes until two threads share one. */
static struct {
    q8_passes *passes;
    _Atomic(const void *) first_thread;
    atomic_bool was_shared;
} sharing;

static q8_status note_thread(void *context, size_t begin, size_t end, void *scratch,
                             q8_error *failure)
{
    (void)context, (void)begin, (void)end, (void)scratch, (void)failure;
    static _Thread_local char this_thread;
    const void *first = NULL;
    if (!atomic_compare_exchange_strong(&sharing.first_thread, &first, &this_thread) &&
        first != &this_thread)
        sharing.was_shared = true;
    usleep(100);
    return Q8_OK;
}

static q8_status repeat_until_shared(void *unused, q8_error *failure)
{
    if (sharing.was_shared)
        return Q8_OK;
    sharing.first_thread = NULL;
    const q8_pass pass = {.run = note_thread, .tiles = TILES, .cost_ns = TILES * Q8_TILE_NS};
    Q8_TRY(q8_passes_add(sharing.passes, &pass, failure));
    return q8_passes_then(sharing.passes, repeat_until_shared, unused, failure);
}

START_TEST(a_long_pass_is_shared_between_threads)
{
    start(2, 1);
    test_job *job = then(new_job(), repeat_until_shared, NULL);
    sharing.passes = &job->job.passes;
    submit(job);
    finish_all();
    ck_assert(sharing.was_shared);
}
END_TEST

/* ---- Turns ---- */

START_TEST(a_free_worker_starts_a_job_while_another_is_blocked)
{
    start(2, 8);
    const test_job *first = hold_worker(new_gated_job());
    const test_job *second = submit(then(new_job(), note, "b"));
    while (!second->done_count)
        uv_run(&loop, UV_RUN_ONCE);
    ck_assert_str_eq(trace, "b");
    ck_assert_int_eq(first->done_count, 0);
    open_gate_and_finish();
}
END_TEST

/* The first is held before it is planned, or after its run. */
START_TEST(a_free_worker_starts_a_call_of_a_model_that_is_running)
{
    start(2, 8);
    const q8_model *model = load_model(MODEL);
    test_job *first = then_call(_i ? new_job() : new_gated_job(), model, "{'input': <1,4>}");
    hold_worker(_i ? then(first, wait_at_gate, NULL) : first);
    const test_job *second = submit_rows(model, 2);
    while (!second->done_count)
        uv_run(&loop, UV_RUN_ONCE);
    ck_assert_int_eq(first->done_count, 0);
    open_gate_and_finish();
    assert_answered(first);
    assert_answered(second);
}
END_TEST

static q8_status note_and_use_up_the_slice(void *letter, q8_error *failure)
{
    for (const uint64_t end_ns = uv_hrtime() + Q8_SLICE_NS; uv_hrtime() <= end_ns;)
        uv_sleep(1);
    return note(letter, failure);
}

START_TEST(long_jobs_take_turns_with_each_other_and_with_new_ones)
{
    static char *const stages[] = {"AAAA", "BBB", "c", "d"};
    start(1, 1);
    for (size_t i = 0; i < Q8_LENGTH(stages); i++) {
        test_job *job = new_job();
        for (char *letter = stages[i]; *letter; letter++)
            then(job, note_and_use_up_the_slice, letter);
        submit(job);
    }
    finish_all();
    /* Every other turn is that of a new job, while there is one. */
    ck_assert_str_eq(trace, "AABAcBdAB");
}
END_TEST

/* ---- Merging ---- */

static const struct {
    size_t max_batch_rows;
    const char *rows, *merged_rows, *was_merged; /* a digit for each call */
} batches[] = {
    {9, "1232", "8000", "1111"},
    {4, "2222", "4040", "1111"},
    {4, "3521", "4000", "1001"},
    {1, "1111", "0000", "0000"},
};

START_TEST(waiting_calls_are_merged_up_to_the_most_rows)
{
    start(1, batches[_i].max_batch_rows);
    const q8_model *model = load_model(MODEL);
    hold_worker(new_gated_job());
    for (const char *rows = batches[_i].rows; *rows; rows++) {
        submit_rows(model, *rows - '0');
        dispatch(); /* they arrive one by one */
    }
    open_gate_and_finish();
    for (size_t i = 0; batches[_i].rows[i]; i++) {
        const test_job *job = &jobs[1 + i];
        ck_assert_uint_eq(job->job.merged_rows, batches[_i].merged_rows[i] - '0');
        ck_assert_int_eq(job->job.call->was_merged, batches[_i].was_merged[i] - '0');
        assert_answered(job);
    }
}
END_TEST

static q8_status plan_reply_and_claim_much_work(q8_call *call, size_t *bytes, q8_error *failure)
{
    call->plan.work = SIZE_MAX / 2;
    return q8_codec_infer.plan_reply(call, bytes, failure);
}

START_TEST(calls_that_cannot_join_a_run_leave_the_others_merged)
{
    start(1, 16);
    const q8_model *model = load_model(MODEL);
    q8_codec laborious = q8_codec_infer;
    laborious.plan_reply = plan_reply_and_claim_much_work;

    hold_worker(new_gated_job());
    const test_job *first = submit_rows(model, 1);
    test_job *large = submit_rows(model, 4);
    large->job.call->codec = &laborious;
    const test_job *foreign = submit_rows(load_model(MODEL), 4);
    const test_job *wrong = submit(then_call(new_job(), model, "{'input': <4,5>}"));
    test_job *cancelled = submit_rows(model, 4);
    cancelled->job.is_cancelled = true;
    const test_job *last = submit_rows(model, 2);
    open_gate_and_finish();

    ck_assert_uint_eq(first->job.merged_rows, 3);
    ck_assert(!large->job.call->was_merged && !foreign->job.call->was_merged);
    ck_assert_int_eq(wrong->job.error.status, Q8_ESHAPE);
    ck_assert_int_eq(cancelled->job.error.status, Q8_ECANCELLED);
    assert_answered(first);
    assert_answered(large);
    assert_answered(foreign);
    assert_answered(last);
}
END_TEST

/* ---- Ending early ---- */

START_TEST(cancelling_drops_what_is_left)
{
    start(1, 1);
    test_job *running = hold_worker(then(new_gated_job(), note, "x"));
    test_job *waiting = submit(then(new_job(), note, "y"));
    submit(then(new_job(), note, "c"));
    dispatch();
    running->job.is_cancelled = waiting->job.is_cancelled = true;
    open_gate_and_finish();
    ck_assert_str_eq(trace, "c");
    ck_assert_int_eq(running->job.error.status, Q8_ECANCELLED);
    ck_assert_int_eq(waiting->job.error.status, Q8_ECANCELLED);
}
END_TEST

static q8_status fail_in_the_middle(void *context, size_t begin, size_t end, void *scratch,
                                    q8_error *failure)
{
    if (begin <= TILES / 2 && TILES / 2 < end)
        return q8_fail(failure, Q8_EOVERFLOW, "no");
    return count_tiles(context, begin, end, scratch, failure);
}

START_TEST(a_failure_drops_what_is_left)
{
    static tally tiles;
    start(1U << _i, 1);
    test_job *job = then(new_job(), note, "a");
    const q8_pass pass = {.run = fail_in_the_middle,
                          .context = &tiles,
                          .tiles = TILES,
                          .cost_ns = TILES * Q8_TILE_NS,
                          .error_prefix = "here"};
    ASSERT_OK(q8_passes_add(&job->job.passes, &pass, &err));
    submit(then(job, note, "x"));
    finish_all();
    ck_assert_str_eq(trace, "a");
    ck_assert_int_eq(job->job.error.status, Q8_EOVERFLOW);
    ck_assert_str_eq(job->job.error.message, "here: no");
    if (sched.threads == 1) /* others may get to the end before the failure is known */
        ck_assert_uint_eq(tiles.ended, TILES / 2);
}
END_TEST

START_TEST(there_is_room_for_a_job_on_each_thread_and_a_full_queue)
{
    start(2, 1);
    for (size_t i = 0; i < sched.threads + sched.max_queue; i++) {
        ASSERT_OK(q8_sched_check_room(&sched, &err));
        submit(new_job());
    }
    assert_failure(q8_sched_check_room(&sched, &err), Q8_EBUSY, "--max-queue is 2");
    finish_all();
    ASSERT_OK(q8_sched_check_room(&sched, &err));
}
END_TEST

/* ---- The disk ---- */

static q8_disk_task tasks[4];
static size_t tasks_done;

static void run_task(q8_disk_task *task)
{
    if (task == tasks)
        wait_at_gate(NULL, NULL);
    note(is_on(loop_thread) ? "!" : &"0123"[task - tasks], NULL);
}

static void end_task(q8_disk_task *task)
{
    ck_assert(is_on(loop_thread));
    ck_assert_ptr_eq(task, &tasks[tasks_done++]);
}

START_TEST(disk_tasks_run_in_order_and_hold_up_no_job)
{
    start(1, 1);
    for (size_t i = 0; i < Q8_LENGTH(tasks); i++) {
        tasks[i] = (q8_disk_task){.run = run_task, .done = end_task};
        q8_sched_submit_disk(&sched, &tasks[i]);
    }
    uv_sem_wait(&arrived);
    submit(then(new_job(), note, "j"));
    finish_all();
    uv_sem_post(&gate);
    while (tasks_done < Q8_LENGTH(tasks))
        uv_run(&loop, UV_RUN_ONCE);
    ck_assert_str_eq(trace, "j0123");
}
END_TEST

Suite *test_suite(void)
{
    enum { POOL_SIZES = 3 }; /* 1, 2 and 4 threads */
    Suite *suite;
    TCase *cases = calls_case("scheduler", &suite);
    tcase_add_checked_fixture(cases, NULL, stop);
    tcase_add_loop_test(cases, each_tile_runs_once_and_after_the_pass_before, 0, POOL_SIZES);
    tcase_add_loop_test(cases, workers_advance_a_job_without_the_loop, 0, POOL_SIZES);
    tcase_add_test(cases, a_long_pass_is_shared_between_threads);
    tcase_add_test(cases, a_free_worker_starts_a_job_while_another_is_blocked);
    tcase_add_loop_test(cases, a_free_worker_starts_a_call_of_a_model_that_is_running, 0, 2);
    tcase_add_test(cases, long_jobs_take_turns_with_each_other_and_with_new_ones);
    tcase_add_loop_test(cases, waiting_calls_are_merged_up_to_the_most_rows, 0, Q8_LENGTH(batches));
    tcase_add_test(cases, calls_that_cannot_join_a_run_leave_the_others_merged);
    tcase_add_test(cases, cancelling_drops_what_is_left);
    tcase_add_loop_test(cases, a_failure_drops_what_is_left, 0, POOL_SIZES);
    tcase_add_test(cases, there_is_room_for_a_job_on_each_thread_and_a_full_queue);
    tcase_add_test(cases, disk_tasks_run_in_order_and_hold_up_no_job);
    return suite;
}
