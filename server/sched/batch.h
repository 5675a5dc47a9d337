/* A batch is a job that takes several small calls of one model through one run. */
#pragma once

#include "server/sched/job.h"

/** Calls with larger bodies have rows enough of their own. */
enum { Q8_MERGED_BODY_BYTES = 128 << 10 };

typedef struct {
    q8_job job;
    q8_arena arena;     /* holds the batch, outside the budget */
    q8_arena run_arena; /* of the shared runs; freed before the members write their replies */
    size_t max_rows;    /* of each run */
    size_t work_left, tokens_left; /* that its runs may still take on */
    size_t count, finished_count;
    q8_job *members[];
} q8_batch;

/** Room for `capacity` members, which the caller adds; NULL if there is no memory for it. */
q8_batch *q8_batch_new(q8_budget *budget, size_t capacity, size_t max_rows);

/**
 * Adds its passes, once the members are there. However that ends, each member is then either
 * over or able to go on alone.
 */
q8_status q8_batch_begin(q8_batch *batch, q8_error *err);

/** Cancels the batch if none of its members wants its result. Workers may be running it. */
void q8_batch_cancel_if_abandoned(q8_batch *batch);

void q8_batch_free(q8_batch *batch);
