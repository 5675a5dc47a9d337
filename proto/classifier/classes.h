/* What the columns of a call's scores stand for: their places in the full layer, and their labels.
 */
#ifndef Q8_CLASSES_H
#define Q8_CLASSES_H

#include "proto/model/model.h"

typedef struct q8_call q8_call;

typedef struct {
    const q8_tensor *shortlist;  /* or NULL: the request's `indices`, which picked the columns */
    q8_labels labels;            /* none, unless they belong to these columns */
    const q8_tensor *label_rows; /* or NULL: the model's own `indices`, which picked the labels */
} q8_classes;

/** Before the call is planned: makes the run keep what q8_class_label() will need. */
q8_status q8_classes_retain(q8_call *call, q8_error *err);

/** Once it is planned: the classes of the scores in `slot`. */
q8_status q8_classes_of(const q8_call *call, size_t slot, q8_classes *classes, q8_error *err);

/**
 * Once it has run: the label of the class at `index`, which counts in the full layer. It is NULL if
 * there are no labels, or if the class's score is NaN, which is no evidence for any class.
 */
q8_status q8_class_label(const q8_classes *classes, size_t index, float score, const char **label,
                         q8_error *err);

/** Adds the passes that make every output of a top_k over a shortlist count in the full layer. */
q8_status q8_classes_restore_indices(const q8_call *call, q8_error *err);

#endif
