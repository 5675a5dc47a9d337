/* Small jobs are done on the spot and large ones become passes, from one description. */
#ifndef Q8_SLICING_H
#define Q8_SLICING_H

#include "kernels/base/work.h"

/** The most elements that are converted or written on the spot. */
enum { Q8_SMALL_TENSOR = 4096 };

/**
 * Runs a pass or a stage at once if `is_small`, and then without its place as a prefix. Otherwise
 * adds it, with copies of its place and of `context_size` bytes of its context (0 to share that).
 * It gets no scratch.
 */
q8_status q8_run_or_add(q8_work *work, q8_pass pass, size_t context_size, bool is_small,
                        q8_error *err);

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

#endif
