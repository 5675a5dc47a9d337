#include "kernels/base/work.h"

#include "kernels/base/poison.h"

q8_status q8_work_add(q8_work *work, const q8_pass *pass, q8_error *err)
{
    if (pass->tiles == 0)
        return Q8_OK;
    q8_pass *added = q8_alloc(work->arena, sizeof *added, err);
    if (!added)
        return q8_failure(err);
    q8_pass **link = work->last_added ? &work->last_added->next : &work->current;
    *added = *pass;
    added->next = *link;
    *link = work->last_added = added;
    return Q8_OK;
}

q8_status q8_work_then(q8_work *work, q8_stage_fn *stage, void *context, q8_error *err)
{
    const q8_pass pass = {.stage = stage, .context = context, .tiles = 1, .is_serial = true};
    return q8_work_add(work, &pass, err);
}

q8_status q8_work_run(q8_work *work, size_t begin, size_t end, void *scratch, q8_error *err)
{
    q8_pass *pass = work->current;
    if (pass->stage) {
        work->last_added = pass;
        return pass->stage(pass->context, err);
    }
    q8_mark_fresh(scratch, pass->scratch_bytes);
    const q8_status status = pass->run(pass->context, begin, end, scratch, err);
    q8_mark_released(scratch, pass->scratch_bytes);
    if (status != Q8_OK && pass->place)
        return q8_fail_in(err, "%s", pass->place);
    return status;
}

void q8_work_advance(q8_work *work)
{
    work->last_added = work->current = work->current->next;
}

q8_status q8_work_finish(q8_work *work, q8_error *err)
{
    q8_arena scratch_arena = {.budget = work->arena->budget};
    q8_status status = Q8_OK;
    while (work->current && status == Q8_OK) {
        const size_t bytes = work->current->scratch_bytes;
        void *scratch = bytes ? q8_alloc(&scratch_arena, bytes, err) : NULL;
        status = bytes && !scratch ? q8_failure(err)
                                   : q8_work_run(work, 0, work->current->tiles, scratch, err);
        q8_arena_release(&scratch_arena);
        q8_work_advance(work);
    }
    work->current = work->last_added = NULL;
    return status;
}
