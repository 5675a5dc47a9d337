/* Model documents: tensors, steps and settings, from a body, its metadata and a query. */
#pragma once

#include "proto/model/notes.h"
#include "proto/model/steps.h"

/**
 * Labels that need not fit: those in the metadata of a file without steps, which may be another
 * program's, and a classes_ under drop_unused, which may be another layer's.
 */
typedef enum { Q8_NOT_LOOSE, Q8_LOOSE_LIST, Q8_LOOSE_VALUE, Q8_LOOSE_CLASSES } q8_loose_labels;

typedef struct {
    q8_value tensors;         /* an OBJECT */
    const char **given_names; /* of those tensors, before a short form renamed any */
    q8_value steps;           /* a LIST */
    q8_strings inputs, outputs, labels;
    q8_loose_labels loose_labels;
    const q8_value *activations; /* or NULL: those that its folder records */
    const char *text_settings;   /* or NULL: the JSON that makes it a text model */
    const char *input_types;     /* or NULL: the JSON that declares them */
    const q8_value *tokenizer;   /* or NULL: its folder's, which joins the tensors */
    q8_scaling scaling;
    q8_precision precision; /* of the layers that name none, unless it is int8 and not stated */
    bool states_precision;
    bool has_default_precision; /* a command line gave `precision`, for models that state none */
    bool is_onnx;               /* so the precisions in its steps yield to either of those */
    bool keeps_floats;          /* see q8_step_reader */
    bool is_in_out, drops_unused;
    bool is_model_file; /* q8d wrote it, so no doubt about it is a reason to refuse it */
    q8_notes notes;
} q8_document;

static inline bool q8_document_is_weight_set(const q8_document *document)
{
    return document->steps.count == 0 && document->outputs.count == 0;
}

/** True for a member of `tensors` that has two axes and is not named like a bias. */
bool q8_value_is_matrix(const q8_value *tensor);

/** True for the names that a short form takes for a bias. */
bool q8_is_bias_name(const char *name);

/** True for the names under which a short form looks for labels among its tensors. */
bool q8_is_labels_name(const char *name);

/** Reads a document, and writes the steps of a short form. */
q8_status q8_document_read(q8_arena *arena, const q8_body *body, const q8_value *query,
                           q8_document *document, q8_error *err);

/**
 * Reads its tensors and steps into `graph`, adds to its notes, and removes loose labels that do not
 * fit. `find_stored` is NULL for a model to be stored. A text model's graph retains the tensors
 * that no step uses.
 */
q8_status q8_document_graph(q8_passes *passes, q8_document *document, q8_tensor_finder *find_stored,
                            void *finder_context, q8_graph *graph, q8_error *err);

/** Makes `step` an OBJECT that names the operator, with room for its arguments. */
q8_status q8_start_step(q8_arena *arena, const char *op, q8_value *step, q8_error *err);

/** Writes a step for each word of `layers`. */
q8_status q8_document_expand_layers(q8_arena *arena, q8_document *document, q8_strings layers,
                                    q8_error *err);

/** For a document without steps: writes the step of its matrix, unless it is a set of weights. */
q8_status q8_document_expand_matrix(q8_arena *arena, q8_document *document, q8_error *err);
