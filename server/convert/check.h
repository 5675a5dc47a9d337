/* The parts of q8d convert --check. */
#pragma once

#include "server/convert/converter.h"

/** How one way to write the model compares with the reference. */
typedef struct {
    const char *name;    /* of its precision; NULL if there is no such way */
    const char *failure; /* why it has no figures, or NULL */
    q8_difference difference;
    size_t agreeing; /* rows */
} q8_outcome;

typedef struct {
    const q8_step *step; /* of the original graph */
    double error;        /* in percent, on the inputs that the layer has in float32 */
} q8_layer_loss;

/** The outcome of an ONNX file whose layers get different precisions by default. */
enum { Q8_MIXED = Q8_PRECISIONS, Q8_OUTCOMES };

typedef struct {
    size_t rows, width;
    q8_outcome outcomes[Q8_OUTCOMES]; /* by the value of --precision, then Q8_MIXED */
    const q8_outcome *written;        /* one of those */
    q8_outcome unrounded;             /* the float32 run against --expect, if that is given */
    q8_layer_loss *layers;
    size_t layer_count;
    size_t fixed_count; /* of the layers that --precision does not apply to */
    bool has_codes;     /* some weight came quantized */
} q8_check;

/** Runs the samples in each precision. `expected` is NULL to compare with q8d's float32 run. */
q8_status q8_check_run(q8_converter *converter, const q8_body *samples, const q8_body *expected,
                       q8_check *check, q8_error *err);

/** Sorts the layers by their loss, and writes the figures. */
void q8_check_report(const q8_converter *converter, q8_check *check, q8_output *out);

/** The figures in percent, rounded as the report prints them. */
double q8_outcome_error(const q8_outcome *outcome);
double q8_outcome_agreement(const q8_outcome *outcome, size_t rows);

/** True if --expect is further from the float32 run than a framework's own rounding explains. */
bool q8_check_is_far_off(const q8_check *check);

/* ---- Bounds ---- */

typedef struct {
    bool has_max_error, has_min_agreement;
    double max_error, min_agreement; /* in percent */
} q8_bounds;

/** Either text may be NULL. */
q8_status q8_bounds_read(const char *max_error, const char *min_agreement, q8_bounds *bounds,
                         q8_error *err);

/** Fails unless the model that is to be written is within the bounds. */
q8_status q8_bounds_judge(const q8_bounds *bounds, const q8_check *check, q8_error *err);

/* ---- Running ---- */

/** A copy whose one output is the main one, or the scores that a last top_k ranks, as float32. */
q8_status q8_scores_graph(const q8_graph *source, q8_arena *arena, q8_graph *graph, q8_error *err);

/** Does what loading a model does to its graph, in the graph's own arena. */
q8_status q8_convert_compile(const q8_converter *converter, q8_graph *graph, q8_error *err);

/** Runs a graph in its own arena, which then holds `*outputs` too. */
q8_status q8_convert_run(const q8_converter *converter, const q8_graph *graph,
                         const q8_body *samples, const char *activity, const q8_tensor ***outputs,
                         q8_error *err);

/**
 * Makes the layers of `graph` round nothing. Each gets a further output, in order: the error in
 * percent that the layer as it was would have on the same input.
 */
q8_status q8_graph_make_reference(q8_graph *graph, q8_error *err);

/** Reads the file of --expect as values that correspond to `scores`, those of the float32 run. */
q8_status q8_read_expected(q8_converter *converter, const q8_body *body, const q8_tensor *scores,
                           const float **values, q8_error *err);

static inline size_t q8_scores_width(const q8_tensor *scores)
{
    return scores->shape.rank ? scores->shape.dims[scores->shape.rank - 1] : 1;
}
