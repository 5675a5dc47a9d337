#include "proto/base/slicing.h"

enum {
    INCREMENTS_ON_THE_SPOT = 2,
    FEWEST_INCREMENTS_IN_A_ROUND = 8,
    INCREMENT_NS = Q8_TILE_NS / 2
};

typedef struct {
    q8_passes *passes;
    q8_incremental task;
    bool is_done;
} progress;

static q8_status take_increments(void *context, size_t begin, size_t end, void *scratch,
                                 q8_error *err)
{
    (void)scratch;
    progress *self = context;
    for (size_t increment = begin; increment < end && !self->is_done; increment++)
        Q8_TRY(self->task.increment(self->task.context, &self->is_done, err));
    return Q8_OK;
}

static q8_status finish(const progress *self, q8_error *err)
{
    return self->task.finish ? self->task.finish(self->task.context, err) : Q8_OK;
}

static q8_status add_round(void *context, q8_error *err)
{
    progress *self = context;
    if (self->is_done)
        return finish(self, err);
    const size_t increments = q8_max(self->task.expected_increments, FEWEST_INCREMENTS_IN_A_ROUND);
    const q8_pass pass = {.run = take_increments,
                          .context = self,
                          .tiles = increments,
                          .cost_ns = q8_size_mul(increments, INCREMENT_NS),
                          .is_serial = true};
    Q8_TRY(q8_passes_add(self->passes, &pass, err));
    return q8_passes_then(self->passes, add_round, self, err);
}

q8_status q8_run_increments(q8_passes *passes, q8_incremental task, q8_error *err)
{
    progress self = {.passes = passes, .task = task};
    if (task.expected_increments <= INCREMENTS_ON_THE_SPOT)
        Q8_TRY(take_increments(&self, 0, INCREMENTS_ON_THE_SPOT, NULL, err));
    if (self.is_done)
        return finish(&self, err);
    progress *kept = q8_copy(passes->arena, &self, sizeof self, err);
    return kept ? add_round(kept, err) : q8_failure(err);
}
