/* The types and shapes of a graph's values, as far as they are known before any request. */
#pragma once

#include "kernels/graph/graph.h"

/**
 * Checks a graph by planning its steps on examples of its inputs, and gives a spec for each slot.
 * The specs are complete at once; the values of large constants are checked by passes.
 *
 * An input's spec is the one that its slot declares, or else is inferred: it is float32, or int8
 * if a step takes no floats, and has the shape that the constants of its first steps ask for. That
 * is only the usual form of a request, so the check fails only for what none could get past.
 * If the graph `was_accepted` before, it does not fail at all, except for lack of memory.
 */
q8_status q8_graph_check(const q8_graph *graph, const q8_isa *isa, bool was_accepted,
                         q8_passes *passes, q8_tensor_spec **specs, q8_error *err);
