/*
 * A graph seen as a classifier: scores with a column for each class, which may have labels, be
 * narrowed to a shortlist, and be ranked.
 */
#pragma once

#include "kernels/graph/plan.h"
#include "proto/classifier/labels.h"

/** The last step if it is a ranking, or else NULL. */
q8_step *q8_graph_final_ranking(const q8_graph *graph);

/** The slot that a final ranking ranks, or else the main output. */
size_t q8_graph_scores(const q8_graph *graph);

/** True for a graph from ONNX, which alone declares its inputs. */
bool q8_graph_is_imported(const q8_graph *graph);

/** True if an output is a vector along the batch of an imported graph, and so has no classes. */
bool q8_is_one_for_each_row(const q8_graph *graph, const q8_shape *output);

/* ---- When a model is built ---- */

/**
 * If there are two labels and the scores come from a layer with one output, gives it a first one
 * for the other class, such that a softmax or a sigmoid after it gives [1 - p, p].
 */
q8_status q8_classifier_widen(q8_graph *graph, size_t label_count, q8_error *err);

/** Whether a compiled graph has the two rows [0, w] before a step that needs [-w, w]. */
q8_status q8_classifier_has_constant_class(const q8_graph *graph, q8_arena *arena,
                                           bool *is_constant, q8_error *err);

/** Fails for a softmax over one column, and for labels that are not one for each score. */
q8_status q8_classifier_check(const q8_graph *graph, const q8_tensor_spec *specs,
                              size_t label_count, q8_error *err);

/* ---- In a call. The functions that take a graph change it, so it must be the call's own. ---- */

/** Set the first part before a request changes the graph, and zero the rest. */
typedef struct {
    q8_labels labels;
    size_t scores; /* the slot that they belong to */

    const q8_tensor *shortlist; /* or NULL */
    size_t shortlisted;         /* the slot whose columns it picks */
} q8_classifier;

/** Applies a request's `indices` to the last layer, and its `top_k`. Either may be NULL. */
q8_status q8_classifier_select(q8_classifier *classifier, q8_graph *graph, const q8_tensor *indices,
                               const q8_tensor *top_k, q8_error *err);

/** Appends a step that ranks a slot, and whose results the run keeps. */
q8_status q8_classifier_rank(q8_graph *graph, size_t slot, const q8_tensor *k,
                             const char *error_prefix, q8_error *err);

/** Before planning: makes the run keep what labels need. It changes only `graph->retained`. */
q8_status q8_classifier_retain(const q8_classifier *classifier, q8_graph *graph, q8_error *err);

/** Once it has run: adds the passes that make rankings of a shortlist count in the full layer. */
q8_status q8_classifier_restore_indices(const q8_classifier *classifier, const q8_plan *plan,
                                        q8_passes *passes, q8_error *err);

/** The results of a ranking, and what they stand for. */
typedef struct {
    const q8_tensor *values, *indices;
    bool ranks_shortlist;
    q8_labels labels;            /* none, unless they belong to the columns that were ranked */
    const q8_tensor *label_rows; /* or NULL: the model's own `indices`, which picked the labels */
} q8_classes;

/** For a ranking step of the planned graph. */
q8_status q8_classes_of(const q8_classifier *classifier, const q8_plan *plan,
                        const q8_step *ranking, q8_classes *classes, q8_error *err);

/**
 * Once the indices are restored: the label of element `i`. It is NULL if there are no labels, or if
 * the score is NaN, which is no evidence for any class.
 */
q8_status q8_class_label(const q8_classes *classes, size_t i, const char **label, q8_error *err);
