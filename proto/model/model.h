/* A model: prepared steps with their constants. Immutable once loaded, and reference-counted. */
#ifndef Q8_MODEL_H
#define Q8_MODEL_H

#include "kernels/graph/plan.h"
#include "kernels/graph/signature.h"
#include "proto/formats/write.h"
#include "proto/model/notes.h"

enum { Q8_MAX_MODEL_NAME = 128, Q8_CHECKSUM_DIGITS = 32 };

/** The parts of a model that its file holds as JSON text, in the order of the checksum. */
enum {
    Q8_TEXT_STEPS,
    Q8_TEXT_INPUTS,
    Q8_TEXT_OUTPUTS,
    Q8_TEXT_LABELS,
    Q8_MODEL_TEXTS,
};

/** An input or an output. */
typedef struct {
    const char *name;
    size_t slot;
    q8_outline outline;
} q8_port;

typedef struct {
    q8_port *items;
    size_t count;
} q8_ports;

typedef struct {
    const char **items;
    size_t count;
    size_t longest; /* in bytes */
} q8_labels;

/** Fails if there are too few, which a model of no fixed width shows only when it runs. */
q8_status q8_label_at(const q8_labels *labels, size_t index, const char **label, q8_error *err);

/** Copies names into `arena`, in one piece. */
q8_status q8_labels_copy(q8_arena *arena, q8_strings names, q8_labels *labels, q8_error *err);

typedef struct {
    /* Whoever serves the model sets these two before sharing it. */
    char name[Q8_MAX_MODEL_NAME + 1];
    size_t version;

    q8_graph graph;
    q8_ports inputs, outputs; /* a set of weights has no outputs */
    q8_tensor_list tensors;   /* the named constants */
    q8_names tensor_names;    /* to their places in that list */
    q8_labels labels;
    q8_strings warnings; /* sentences about what is doubtful in it */
    const char *texts[Q8_MODEL_TEXTS];
    const char *stored_warnings, *dropped; /* JSON for its file; NULL if there are none */
    const char *summary; /* the description but for its steps and labels, as JSON members */
    char checksum[Q8_CHECKSUM_DIGITS + 1];

    q8_arena arena; /* holds all of the above */
    atomic_size_t references;
} q8_model;

/**
 * Builds a model from a document; `body` need be complete only when the work gets here. `*model`
 * is NULL or holds one reference, whether or not this call and its passes succeed.
 */
q8_status q8_model_load(q8_work *work, const q8_engine *engine, q8_budget *budget,
                        const q8_body *body, const q8_value *query, q8_model **model,
                        q8_error *err);

/** Both are thread-safe, and take NULL. */
q8_model *q8_model_retain(q8_model *model);
void q8_model_release(q8_model *model);

q8_status q8_model_check_name(const char *name, q8_error *err);

/** Fails unless there is a label for each score: each column of the output, or of what it ranks. */
q8_status q8_check_labels(const q8_graph *graph, const q8_outline *outlines, q8_strings labels,
                          q8_error *err);

/**
 * Fills in the model's JSON texts, using `scratch` for the rest. `notes` are those that its file
 * is to keep. With `shows_dropped`, the description has "dropped" even if nothing was.
 */
q8_status q8_model_write_texts(q8_model *model, const q8_notes *notes, bool shows_dropped,
                               q8_arena *scratch, q8_error *err);

/** Writes the axes from `first_axis` on as a JSON array, with -1 for any length. */
void q8_write_outline_shape(q8_output *out, const q8_shape *shape, int first_axis);

/** Writes the JSON description, which refers to the model's memory. */
void q8_model_describe(const q8_model *model, q8_output *out, bool with_labels);

#endif
