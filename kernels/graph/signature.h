/* Checks a graph whose inputs are not known yet, by planning each step on stand-ins. */
#ifndef Q8_CHECK_H
#define Q8_CHECK_H

#include "kernels/graph/graph.h"

/** The length of an axis that each request decides. */
#define Q8_ANY_LENGTH SIZE_MAX

/** What is known of a value before any request. The rank is the usual one, not the only one. */
typedef struct {
    q8_dtype dtype;
    q8_shape shape;
} q8_outline;

/**
 * Fails for what no request could get past. Otherwise `*outlines` has an entry for each slot.
 * That is complete at once; the values of large constants are checked by passes.
 */
q8_status q8_graph_check(const q8_graph *graph, const q8_isa *isa, q8_work *work,
                         q8_outline **outlines, q8_error *err);

#endif
