/* Doing once what need not be done for each request. */
#ifndef Q8_PREPARE_H
#define Q8_PREPARE_H

#include "kernels/graph/plan.h"

/**
 * Inserts steps that pack the constant weights, and that make the biases beside them float32
 * unless they are in accumulator units.
 */
q8_status q8_graph_pack_weights(q8_graph *graph, q8_scaling scaling, q8_error *err);

/** Adds a step that packs the constant `*slot`, and leaves the slot of its result there. */
q8_status q8_graph_add_packing(q8_graph *graph, size_t *slot, q8_scaling scaling, q8_error *err);

typedef struct {
    q8_scaling scaling;
    bool keeps_steps; /* the graph was prepared before, and must come out the same */
} q8_prepare_options;

/**
 * Runs the constant steps of `graph`, which it uses up, and packs its weights. `*prepared` is
 * what remains to be run, wholly in `arena`, with a distinct name for each constant that is not
 * written in its step. The constants of `graph` need be complete only when the work gets here.
 */
q8_status q8_graph_prepare(q8_work *work, const q8_engine *engine, q8_graph *graph,
                           q8_prepare_options options, q8_arena *arena, q8_graph *prepared,
                           q8_error *err);

/** The last part of that: copies what the steps and outputs use, all but tensors' data. */
q8_status q8_graph_compact(const q8_graph *graph, q8_arena *arena, q8_graph *compact,
                           q8_error *err);

/**
 * If the scores come from a layer with one output, gives it a first one for the other class, such
 * that a softmax or a sigmoid after it gives [1 - p, p]. Any other graph is left alone.
 */
q8_status q8_graph_add_negative_class(q8_graph *graph, q8_error *err);

/** Whether a prepared graph has the two rows [0, w] before a step that needs [-w, w]. */
q8_status q8_graph_has_constant_class(const q8_graph *graph, q8_arena *arena, bool *is_constant,
                                      q8_error *err);

#endif
