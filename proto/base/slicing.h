/* Reading and writing are done on the spot if there is little of it, and otherwise in passes. */
#pragma once

#include "kernels/base/passes.h"

/** The most elements that are converted or written on the spot. */
enum { Q8_SMALL_TENSOR = 4096 };

/** A serial task whose length is known only roughly. */
typedef struct {
    /* Does about Q8_TILE_NS of work at most, and may allocate. */
    q8_status (*increment)(void *context, bool *is_done, q8_error *err);
    q8_stage_fn *finish; /* or NULL */
    void *context;       /* lives as long as the passes */
    size_t expected_increments;
} q8_incremental;

/** Takes increments until one is the last, then finishes. A short task adds no pass. */
q8_status q8_run_increments(q8_passes *passes, q8_incremental task, q8_error *err);
