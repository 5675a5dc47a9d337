/* The parts of q8d convert. */
#pragma once

#include <math.h>

#include "proto/model/model.h"

typedef struct {
    q8_arena arena;
    q8_passes passes;
    q8_engine engine;
    q8_model *model;
    q8_graph original; /* the same steps, over the tensors as they were given */
    q8_notes notes;    /* for what was dropped; the model has all the warnings */
    q8_scaling scaling;
    /* By the value of --precision: what each step that has a precision would get, in turn. */
    int *layer_precisions[Q8_PRECISIONS];
    bool is_widened; /* two labels made two classes of one output */
} q8_converter;

/** How far results are from their references. Zero it to begin. */
typedef struct {
    double error_squares, reference_squares, largest;
} q8_difference;

static inline void q8_difference_add(q8_difference *difference, double value, double reference)
{
    const double error = fabs(value - reference);
    difference->error_squares += error * error;
    difference->reference_squares += reference * reference;
    if (error > difference->largest)
        difference->largest = error;
}

/** The norm of the errors, in percent of that of the references. */
static inline double q8_difference_percent(const q8_difference *difference)
{
    const double errors = difference->error_squares;
    return errors == 0 ? 0 : 100 * sqrt(errors / difference->reference_squares);
}

/* ---- Progress, which only a terminal is shown ---- */

void q8_progress_show(const char *activity, const char *subject);
void q8_progress_clear(void);

/** q8_passes_finish(), showing how far each pass has come. */
q8_status q8_progress_finish(q8_passes *passes, const char *activity, q8_error *err);

/* ---- Measuring ---- */

/** Writes a table of each weight's size and error. */
q8_status q8_convert_report(q8_converter *converter, q8_output *out, q8_error *err);

/** Writes the tensors that were dropped, and the model's warnings. */
void q8_convert_report_notes(const q8_converter *converter, q8_output *out);
