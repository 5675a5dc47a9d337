/* A model: compiled steps with their constants. Immutable once loaded, and reference-counted. */
#pragma once

#include "proto/classifier/classifier.h"
#include "proto/formats/write.h"
#include "proto/model/notes.h"
#include "proto/model/text_model.h"

enum { Q8_MAX_MODEL_NAME = 128, Q8_CHECKSUM_DIGITS = 32 };

/** The parts of a model that it keeps as JSON text. */
enum {
    Q8_TEXT_STEPS,
    Q8_TEXT_INPUTS,
    Q8_TEXT_OUTPUTS,
    Q8_TEXT_LABELS,
    Q8_TEXT_TASK,    /* a text model's settings; from here on, a file leaves out what is empty */
    Q8_TEXT_TYPES,   /* those that its inputs declare */
    Q8_HASHED_TEXTS, /* those above are in its checksum, in this order */
    Q8_TEXT_WARNINGS = Q8_HASHED_TEXTS,
    Q8_TEXT_DROPPED,
    Q8_TEXT_SUMMARY, /* the members of its description, but for the steps and labels */
    Q8_MODEL_TEXTS,
};

/** An input or an output. */
typedef struct {
    const char *name;
    size_t slot;
    q8_tensor_spec spec;
} q8_port;

/** The NumPy name of its type. */
static inline const char *q8_port_type(const q8_port *port)
{
    return port->spec.declared_type ? port->spec.declared_type : q8_dtype_name(port->spec.dtype);
}

typedef struct {
    q8_port *items;
    size_t count;
} q8_ports;

typedef struct {
    /* Whoever serves the model sets these two before sharing it. */
    char name[Q8_MAX_MODEL_NAME + 1];
    size_t version;

    q8_graph graph;
    q8_ports inputs, outputs; /* a set of weights has no outputs */
    q8_tensor_list tensors;   /* the named constants */
    q8_names tensor_names;    /* to their places in that list */
    q8_labels labels;
    const q8_text_model *text; /* NULL unless it takes texts, in place of its `inputs` */
    q8_strings warnings;       /* sentences about what is doubtful in it */
    const char *texts[Q8_MODEL_TEXTS];
    char checksum[Q8_CHECKSUM_DIGITS + 1];

    q8_arena arena; /* holds all of the above */
    atomic_size_t references;
} q8_model;

/** An empty model with one reference, whose memory comes from `budget`; or NULL. */
q8_model *q8_model_new(q8_budget *budget, q8_error *err);

/** What a model has besides its graph. */
typedef struct {
    q8_strings labels;
    const q8_notes *notes;  /* that its file is to keep */
    const q8_notes *doubts; /* warnings that every load finds anew */
    bool shows_dropped;     /* the description has "dropped" even if nothing was */
    bool was_stored;        /* so no check may refuse it now */
    q8_text_model *text;    /* or NULL */
} q8_model_parts;

/** Checks a model whose `graph` is compiled, and adds the passes that fill in the rest. */
q8_status q8_model_finish(q8_passes *passes, q8_model *model, const q8_isa *isa,
                          const q8_model_parts *parts, q8_error *err);

/** Both are thread-safe, and take NULL. */
q8_model *q8_model_retain(q8_model *model);
void q8_model_release(q8_model *model);

q8_status q8_model_check_name(const char *name, q8_error *err);

/** For a set of weights that was meant as a text model, a sentence on why it is none; else NULL. */
const char *q8_model_why_no_texts(const q8_model *model);

/** Fails if the model is a set of weights. */
q8_status q8_model_check_runnable(const q8_model *model, q8_error *err);

/** For q8_model_finish(): fills in the model's JSON texts, using `scratch` for the rest. */
q8_status q8_model_write_texts(q8_model *model, const q8_model_parts *parts, q8_arena *scratch,
                               q8_error *err);

/** Writes the members of the JSON description, which refers to the model's memory. */
void q8_model_describe(const q8_model *model, q8_json *json, bool with_labels);
