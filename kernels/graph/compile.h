/* Doing once what need not be done for each request. */
#pragma once

#include "kernels/graph/plan.h"

/** What is known of a step's weight before any request. An undeclared input counts as floats. */
typedef struct {
    bool is_codes;
    q8_precision precision; /* that it has or gets, unless the step names another */
    const q8_step *maker;   /* that computes it, or NULL */
} q8_weight_origin;

q8_weight_origin q8_step_weight_origin(const q8_graph *graph, const q8_step *step);

/** How near a setting came to being used. */
typedef enum {
    Q8_MET_NO_LAYER,
    Q8_MET_CODES,
    Q8_MET_TABLE, /* of floats, whose operator does not offer the precision */
    Q8_MET_NAMED, /* a float weight, but in a step that names another precision */
    Q8_MET_USE,   /* something has the precision; conv has int8 */
} q8_setting_reach;

/**
 * Gives `precision` to the layers that name none and whose weights are not quantized yet; if it is
 * NULL, each keeps its weight's own.
 */
q8_setting_reach q8_graph_set_precision(q8_graph *graph, const q8_precision *precision);

/**
 * Inserts steps that pack the constant weights, and that make the biases beside them float32
 * unless they are in accumulator units. Fails if a step names a precision that the codes which
 * another step makes for it cannot have.
 */
q8_status q8_graph_pack_weights(q8_graph *graph, q8_scaling scaling, q8_error *err);

/** Adds a step that packs the constant `*slot`, and leaves the slot of its result there. */
q8_status q8_graph_add_packing(q8_graph *graph, size_t *slot, q8_scaling scaling,
                               q8_precision precision, q8_error *err);

typedef struct {
    q8_scaling scaling;
    bool keeps_steps; /* the graph was compiled before, and must come out the same */
} q8_compile_options;

/**
 * Runs the constant steps of `graph`, which it uses up, and packs its weights. `*compiled` is
 * what remains to be run, wholly in `arena`, with a distinct name for each constant that is not
 * written in its step. Retained constants stay in it, though no longer retained. The constants of
 * `graph` need be complete only when the passes get here.
 */
q8_status q8_graph_compile(q8_passes *passes, const q8_engine *engine, q8_graph *graph,
                           q8_compile_options options, q8_arena *arena, q8_graph *compiled,
                           q8_error *err);

/** The last part of that: copies what the steps and outputs use, all but tensors' data. */
q8_status q8_graph_compact(const q8_graph *graph, q8_arena *arena, q8_graph *compact,
                           q8_error *err);
