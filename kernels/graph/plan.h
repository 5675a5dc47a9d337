/* One run of a graph: every shape, and the work and memory needed, before any kernel starts. */
#pragma once

#include "kernels/graph/graph.h"

typedef struct {
    size_t value;     /* 0 for no limit */
    const char *name; /* for messages */
} q8_limit;

/** What runs need from the program around them. */
typedef struct {
    const q8_isa *isa;
    q8_limit max_work, max_memory; /* of one run */
    atomic_size_t *nonfinite_rows; /* or NULL */
} q8_engine;

typedef struct q8_planned_step q8_planned_step;

typedef struct {
    const q8_graph *graph;
    const q8_tensor **values; /* for each slot */
    size_t work;
    size_t memory;        /* bytes of outputs, intermediates and scratch */
    q8_stacking stacking; /* what all of its steps allow */

    const q8_tensor *const *inputs;
    q8_planned_step *steps;
    size_t *last_uses;
    size_t shared_bytes; /* of the one allocation that intermediates take turns in */
} q8_plan;

/**
 * Plans a run. `inputs` is indexed by slot, only its entries for input slots are read, and it
 * outlives the plan. Operators are shown only the types and shapes of inputs, so their data need
 * not be there yet. The exception is an input that decides a shape, and has a few values at most.
 * `stacked_calls` is 1, or how many calls that may be stacked the inputs hold.
 */
q8_status q8_plan_make(q8_arena *arena, const q8_engine *engine, const q8_graph *graph,
                       const q8_tensor *const *inputs, size_t stacked_calls, q8_plan *plan,
                       q8_error *err);

/** Fails with Q8_ETOOLARGE if the run and `other_memory` together are past the engine's limits. */
q8_status q8_plan_check_limits(const q8_plan *plan, const q8_engine *engine, size_t other_memory,
                               q8_error *err);

const q8_node *q8_plan_node(const q8_plan *plan, size_t step);

/** The node that computes a slot as its first output, or NULL. */
const q8_node *q8_plan_producer(const q8_plan *plan, size_t slot);

/** True if a slot has a scale that a step chose, and that the client therefore cannot know. */
bool q8_plan_chose_scale(const q8_plan *plan, size_t slot);

/** Where the data of outputs goes, by whether they are packed. */
typedef struct {
    q8_arena *plain, *packed;
} q8_output_arenas;

/**
 * Allocates the run's memory and adds its passes, once. The inputs have their memory by now, and
 * their data by the time that the passes get here.
 */
q8_status q8_plan_start(q8_plan *plan, q8_passes *passes, q8_output_arenas outputs, q8_error *err);
