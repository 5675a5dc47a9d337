#include "proto/base/slicing.h"

enum { STEPS_ON_THE_SPOT = 2, FEWEST_STEPS_IN_A_ROUND = 8, STEP_NS = Q8_TILE_NS / 2 };

typedef struct {
    q8_work *work;
    q8_stepper stepper;
    bool is_done;
} stepping;

static q8_status take_steps(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch;
    stepping *job = context;
    for (size_t step = begin; step < end && !job->is_done; step++)
        Q8_TRY(job->stepper.step(job->stepper.context, &job->is_done, err));
    return Q8_OK;
}

static q8_status finish(const stepping *job, q8_error *err)
{
    return job->stepper.finish ? job->stepper.finish(job->stepper.context, err) : Q8_OK;
}

static q8_status add_round(void *context, q8_error *err)
{
    stepping *job = context;
    if (job->is_done)
        return finish(job, err);
    const size_t steps = q8_max(job->stepper.expected_steps, FEWEST_STEPS_IN_A_ROUND);
    const q8_pass pass = {.run = take_steps,
                          .context = job,
                          .tiles = steps,
                          .cost_ns = q8_mul(steps, STEP_NS),
                          .is_serial = true};
    Q8_TRY(q8_work_add(job->work, &pass, err));
    return q8_work_then(job->work, add_round, job, err);
}

q8_status q8_step_through(q8_work *work, q8_stepper stepper, q8_error *err)
{
    stepping job = {.work = work, .stepper = stepper};
    if (stepper.expected_steps <= STEPS_ON_THE_SPOT)
        Q8_TRY(take_steps(&job, 0, STEPS_ON_THE_SPOT, NULL, err));
    if (job.is_done)
        return finish(&job, err);
    stepping *kept = q8_copy(work->arena, &job, sizeof job, err);
    return kept ? add_round(kept, err) : q8_failure(err);
}
