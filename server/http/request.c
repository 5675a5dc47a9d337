#include "server/http/request.h"

/* A request without a body may hold this much outside the budget. */
enum { UNCOUNTED_BYTES = 64 << 10 };

enum {
    PROMPT_REFUSALS_PER_SWEEP = 25,
    HOLD_MS = 500,
};

const char *q8_request_header(const q8_request *request, const char *name)
{
    return MHD_lookup_connection_value(request->mhd, MHD_HEADER_KIND, name);
}

void q8_request_handle(q8_request *request, q8_handler *handler)
{
    request->state = Q8_ANSWERED;
    q8_error err;
    if (handler && request->error.status == Q8_OK && handler(request, &err) != Q8_OK)
        request->error = err;
    if (request->state == Q8_ANSWERED && request->is_suspended) {
        request->is_suspended = false;
        MHD_resume_connection(request->mhd);
        q8_http_wake(request->http);
    }
}

static void after_job(q8_job *job)
{
    q8_request *request = Q8_OWNER(job, q8_request, job);
    if (job->error.status != Q8_OK)
        request->error = job->error;
    request->has_computed = true;
    request->queue_ns += job->started_ns - job->submitted_ns;
    request->compute_ns += job->finished_ns - job->started_ns;
    job->started_ns = 0; /* so that any further passes are a new job to the scheduler */
    q8_request_handle(request, request->next);
}

/*
 * A refusal costs about half as much as a small call, so clients that retry at once would take the
 * CPU from those being served. Past a few hundred a second, refusals therefore wait.
 */
static q8_status pace_refusal(q8_request *request, const q8_error *refusal)
{
    q8_http *http = request->http;
    if (http->recent_refusals++ < PROMPT_REFUSALS_PER_SWEEP)
        return refusal->status;
    q8_drop(request->job.passes.arena, request->body);
    request->error = *refusal;
    request->state = Q8_HELD;
    request->held_until_ms = uv_now(http->loop) + HOLD_MS;
    return Q8_OK;
}

q8_status q8_request_compute(q8_request *request, q8_handler *next, q8_error *err)
{
    if (q8_sched_check_room(request->http->sched, err) != Q8_OK)
        return pace_refusal(request, err);
    request->state = Q8_WORKING;
    request->next = next;
    request->job.done = after_job;
    q8_sched_submit(request->http->sched, &request->job);
    return Q8_OK;
}

static void after_change(q8_change *change)
{
    q8_request *request = Q8_OWNER(change, q8_request, change);
    request->error = change->error;
    request->has_changed_store = change->error.status == Q8_OK;
    q8_request_handle(request, request->next);
}

q8_status q8_request_change(q8_request *request, q8_handler *next)
{
    request->state = Q8_WORKING;
    request->next = next;
    request->change.done = after_change;
    q8_store_submit(request->http->store, &request->change);
    return Q8_OK;
}

void q8_request_count_memory(const q8_request *request, q8_arena *arena)
{
    if (!arena->budget && arena->used > UNCOUNTED_BYTES)
        q8_arena_overdraw_budget(arena, request->http->request_budget);
}

void q8_request_end(q8_request *request)
{
    if (request->state == Q8_NO_REQUEST)
        return;
    q8_reply_release(&request->reply);
    q8_model_release(request->model);
    q8_arena_release(&request->upload_arena);
    q8_arena_release(&request->arena);
    request->http->request_count--;
    *request = (q8_request){.http = request->http};
}
