/* Reading and writing are done on the spot if there is little of it, and otherwise in passes. */
#pragma once

#include "kernels/base/work.h"

/** The most elements that are converted or written on the spot. */
enum { Q8_SMALL_TENSOR = 4096 };

/** A serial job whose length is known only roughly. */
typedef struct {
    /* Does about Q8_TILE_NS of work at most, and may allocate. */
    q8_status (*step)(void *context, bool *is_done, q8_error *err);
    q8_stage_fn *finish; /* or NULL */
    void *context;       /* lives as long as the work */
    size_t expected_steps;
} q8_stepper;

/** Takes steps until one is the last, then finishes. A short job adds no pass. */
q8_status q8_step_through(q8_work *work, q8_stepper stepper, q8_error *err);
