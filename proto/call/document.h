/* Model documents: tensors, steps and settings, from a body, its metadata and a query. */
#ifndef Q8_DOCUMENT_H
#define Q8_DOCUMENT_H

#include "proto/call/steps.h"

typedef struct {
    q8_value tensors; /* an OBJECT */
    q8_value steps;   /* a LIST */
    q8_strings inputs, outputs, labels;
    q8_scaling scaling;
    bool is_in_out, drops_unused;
} q8_document;

static inline bool q8_document_is_weight_set(const q8_document *document)
{
    return document->steps.count == 0 && document->outputs.count == 0;
}

/** True for a member of `tensors` that has two axes and is not named like a bias. */
bool q8_value_is_matrix(const q8_value *tensor);

/** Reads a document, and writes the steps of a short form. */
q8_status q8_document_read(q8_arena *arena, const q8_body *body, const q8_value *query,
                           q8_document *document, q8_error *err);

/** Reads its tensors and steps into `graph`. `find_stored` is NULL for a model to be stored. */
q8_status q8_document_graph(q8_work *work, const q8_document *document,
                            q8_tensor_finder *find_stored, void *finder_context, q8_graph *graph,
                            q8_error *err);

/** Writes a step for each word of `layers`. */
q8_status q8_document_expand_layers(q8_arena *arena, q8_document *document, q8_strings layers,
                                    q8_error *err);

/** For a document without steps: writes the step of its matrix, unless it is a set of weights. */
q8_status q8_document_expand_matrix(q8_arena *arena, q8_document *document, q8_error *err);

#endif
