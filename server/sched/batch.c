#include "server/sched/batch.h"

#include <uv.h>

#include "proto/call/texts.h"

enum {
    /* A lone call with less work than this is over within its batch's first slice. */
    BRIEF_WORK = 4 << 20,
    /* The calls of a batch wait for each other, and so may the next, so its runs last at most about
     * this long. A call that does not fit goes on alone, and holds nobody back. */
    LONGEST_BATCH_NS = 50 * Q8_SLICE_NS,
    MEMBER_NS = 5000,
    BODY_BYTES_PER_NS = 1,
};

q8_batch *q8_batch_new(q8_budget *budget, size_t capacity, size_t max_rows)
{
    q8_arena arena = {0};
    q8_error err;
    q8_batch *batch = q8_alloc(&arena, sizeof *batch + capacity * sizeof(void *), &err);
    if (batch) {
        *batch = (q8_batch){.arena = arena, .run_arena.budget = budget, .max_rows = max_rows};
        batch->job.passes.arena = &batch->arena;
    }
    return batch;
}

void q8_batch_free(q8_batch *batch)
{
    q8_arena_release(&batch->run_arena);
    q8_arena_release(&batch->arena);
}

void q8_batch_cancel_if_abandoned(q8_batch *batch)
{
    for (size_t i = 0; i < batch->count; i++) {
        const q8_job *member = batch->members[i];
        if (!atomic_load(&member->is_cancelled) && !atomic_load(&member->has_failed))
            return;
    }
    atomic_store(&batch->job.is_cancelled, true);
}

/* Small bodies bound the time that this takes, so no member misses the run for lack of it. */
static q8_status plan_members(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch, (void)err;
    q8_batch *batch = context;
    for (size_t i = begin; i < end; i++) {
        q8_job *member = batch->members[i];
        q8_worker_lead(batch->job.leader, member,
                       (q8_slice){UINT64_MAX, member->call->run_stage, true});
    }
    return Q8_OK;
}

/* It pauses after a tile's time, so that the batch's slice can end. */
static q8_status finish_members(void *context, q8_error *err)
{
    q8_batch *batch = context;
    q8_passes *passes = &batch->job.passes;
    passes->arena = &batch->arena;
    q8_arena_release(&batch->run_arena);

    const uint64_t start_ns = uv_hrtime();
    const q8_slice slice = {start_ns + Q8_SLICE_NS, .is_brief = true};
    for (;;) {
        q8_worker_lead(batch->job.leader, batch->members[batch->finished_count++], slice);
        if (batch->finished_count == batch->count)
            return Q8_OK;
        if (uv_hrtime() - start_ns >= Q8_TILE_NS)
            return q8_passes_then(passes, finish_members, batch, err);
    }
}

static size_t mergeable_rows(const q8_job *member)
{
    const bool is_planned =
        !q8_job_is_over(member) && member->passes.current == member->call->run_stage;
    return is_planned ? q8_call_mergeable_rows(member->call) : 0;
}

static bool has_room_for(const q8_batch *batch, const q8_call *call)
{
    return q8_call_work(call) <= batch->work_left && call->token_count <= batch->tokens_left;
}

/* Merges `first` with the later members that match it and fit, and zeroes their `rows`. */
static q8_status merge_group(q8_batch *batch, size_t first, size_t *rows, q8_call **group,
                             size_t *count, q8_error *err)
{
    q8_job *leader = batch->members[first];
    size_t total = 0;
    for (size_t i = first; i < batch->count; i++) {
        q8_call *call = batch->members[i]->call;
        if (rows[i] && rows[i] <= batch->max_rows - total && has_room_for(batch, call) &&
            (i == first || q8_calls_match(leader->call, call))) {
            group[(*count)++] = call;
            total += rows[i];
            batch->work_left -= q8_call_work(call);
            batch->tokens_left -= call->token_count;
            rows[i] = 0;
        }
    }
    /* A long lone call stays in the batch too, so that the next ones gather behind it. */
    if (*count == 1 && q8_call_work(leader->call) < BRIEF_WORK)
        return Q8_OK;
    leader->merged_rows = total;
    return q8_calls_merge(&batch->job.passes, group, *count, err);
}

static q8_status merge_members(void *context, q8_error *err)
{
    q8_batch *batch = context;
    size_t *rows = q8_alloc(&batch->arena, batch->count * sizeof *rows, err);
    q8_call **groups = q8_alloc(&batch->arena, batch->count * sizeof(void *), err);
    Q8_TRY_ALLOC(rows && groups, err);
    batch->job.passes.arena = &batch->run_arena;
    for (size_t i = 0; i < batch->count; i++)
        rows[i] = mergeable_rows(batch->members[i]);
    for (size_t first = 0; first < batch->count; first++) {
        size_t count = 0;
        if (rows[first] && rows[first] <= batch->max_rows &&
            has_room_for(batch, batch->members[first]->call))
            Q8_TRY(merge_group(batch, first, rows, groups, &count, err));
        groups += count;
    }
    return Q8_OK;
}

q8_status q8_batch_begin(q8_batch *batch, q8_error *err)
{
    q8_passes *passes = &batch->job.passes;
    q8_pass pass = {
        .run = plan_members, .context = batch, .tiles = batch->count, .is_serial = true};
    for (size_t i = 0; i < batch->count; i++)
        pass.cost_ns += MEMBER_NS + batch->members[i]->call->message.body.size / BODY_BYTES_PER_NS;
    const q8_isa *isa = batch->members[0]->call->runtime->engine.isa;
    batch->work_left = q8_gemm_tuning_of(isa)->multiply_adds_per_ns * LONGEST_BATCH_NS;
    batch->tokens_left = Q8_PIECE_TOKENS;
    batch->job.merged_model = batch->members[0]->call->model;
    Q8_TRY(q8_passes_add(passes, &pass, err));
    Q8_TRY(q8_passes_then(passes, merge_members, batch, err));
    return q8_passes_then(passes, finish_members, batch, err);
}
