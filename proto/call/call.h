/* The one path of a computing request: read, decode, plan, run, encode. */
#pragma once

#include "proto/model/model.h"

typedef struct q8_call q8_call;

/** What calls need from the program around them. */
typedef struct {
    q8_engine engine;
    /** A new reference to a stored model, or NULL. It is called from any thread. */
    q8_model *(*find_model)(void *context, const char *name);
    void *context;
} q8_runtime;

/** A request as it arrived. */
typedef struct {
    q8_bytes body;     /* an allocation of the passes' arena, which the call may free */
    const char *query; /* still percent-encoded; "" if there is none */
    bool accepts_json;
    size_t json_size; /* for /v2: how much of the body is JSON; Q8_NONE if the client did not say */
} q8_message;

enum { Q8_MAX_REPLY_HEADERS = 8 };

typedef struct {
    q8_output body;
    const char *content_type;
    q8_metadata headers[Q8_MAX_REPLY_HEADERS];
    size_t header_count;
    struct q8_held_model *held_models;
} q8_reply;

/** `value` outlives the reply. NULL is taken for the failed allocation that `err` describes. */
q8_status q8_reply_header(q8_reply *reply, const char *name, const char *value, q8_error *err);

/** Keeps a model alive until q8_reply_release(), because the reply may refer to its memory. */
q8_status q8_reply_hold(q8_reply *reply, q8_model *model, q8_error *err);

/** Call it before the arena of `body` is released. */
void q8_reply_release(q8_reply *reply);

/** A dialect of requests and replies. Each function may add passes, which precede the next one. */
typedef struct {
    /** Reads `message` into `body` and `query`. */
    q8_status (*read)(q8_call *call, q8_error *err);
    /** Fills in `graph`, `inputs` and `classifier`. Afterwards only their tensors may point into
     * the body. */
    q8_status (*decode)(q8_call *call, q8_error *err);
    /** Narrows the planned `results` to those sent, and bounds the memory of encoding them. */
    q8_status (*plan_reply)(q8_call *call, size_t *bytes, q8_error *err);
    q8_status (*encode)(q8_call *call, q8_error *err);
    bool explains_bodies; /* a body whose very keys are wrong gets advice on other servers' forms */
} q8_codec;

/** The arguments by which a request departs from its model's steps. */
enum { Q8_INFER_OPTIONS = 5 };

const char *q8_infer_option_name(size_t index);

/** Set the first part, zero the rest, and call q8_call_begin(). It must not move. */
struct q8_call {
    const q8_runtime *runtime;
    const q8_codec *codec;
    q8_passes *passes;
    q8_message message;
    q8_reply *reply;
    const q8_model *model; /* for the codecs that run one; the caller keeps it alive */
    const q8_op_def *op;   /* for q8_codec_op */

    q8_body body;
    q8_value query;

    q8_graph graph;
    const q8_tensor **inputs; /* by slot */
    q8_classifier classifier;
    q8_tokens tokens; /* of a call of a text model */
    size_t text_count, token_count;
    size_t prompt_length; /* in tokens, if the model's pooling leaves it out */
    size_t reply_steps;   /* how many of the last steps the codec has added for its own use */
    bool asked_for_int32; /* by the option out_type */

    q8_plan plan;
    const q8_pass *run_stage; /* when the passes have come to this, the call is planned */
    bool was_merged;          /* its outputs come from a run shared with other calls */
    q8_tensor_list results;   /* what the reply holds: outputs and their side outputs */
    q8_classes classes;       /* of a final ranking whose indices are an output; otherwise zero */

    q8_format reply_format;
    bool format_is_demanded;
    const char *picked_output;
    void *codec_state;
};

/** One of the planned graph's outputs. */
static inline const q8_tensor *q8_call_output(const q8_call *call, size_t index)
{
    return call->plan.values[call->graph.outputs.slots[index]];
}

/** Adds all stages of the call to its passes. */
q8_status q8_call_begin(q8_call *call, q8_error *err);

/** A q8_tensor_finder whose context is the call. */
q8_status q8_call_find_tensor(void *context, const char *name, const q8_tensor **out,
                              q8_error *err);

/**
 * Decodes an OBJECT of the model's inputs and of infer's options. The call's graph may then share
 * its slots and steps with the model's; q8_graph_copy() makes it one that can be changed.
 */
q8_status q8_call_bind_model(q8_call *call, const q8_value *arguments, q8_error *err);

/**
 * The shape of a raw body: as many rows as its bytes make, where the model says how long one is.
 */
q8_status q8_call_default_shape(const q8_call *call, const char *dtype, q8_shape *shape,
                                q8_error *err);

/* ---- Merging ---- */

/** The rows or the texts of a call that has come to its `run_stage`; 0 if it cannot be merged. */
size_t q8_call_mergeable_rows(const q8_call *call);

/** What such a call adds to the work of a shared run. */
size_t q8_call_work(const q8_call *call);

/** Whether two such calls differ only in their rows. */
bool q8_calls_match(const q8_call *a, const q8_call *b);

/**
 * Adds to `passes` one run of matching calls stacked. Each call that it marks `was_merged` skips
 * its own run, with the same reply; after a failure the others are as they were.
 */
q8_status q8_calls_merge(q8_passes *passes, q8_call *const *calls, size_t count, q8_error *err);
