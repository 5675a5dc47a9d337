/* Steps over named values. Rebinding a name makes a new slot, so a slot is written once. */
#pragma once

#include "kernels/base/names.h"
#include "kernels/op_support/op.h"

enum { Q8_MAX_STEPS = 256 };

typedef enum { Q8_SLOT_CONSTANT, Q8_SLOT_INPUT, Q8_SLOT_RESULT } q8_slot_kind;

/** How much claim a constant has to its name when a model is stored. */
typedef enum {
    Q8_NAME_GIVEN,   /* by the document */
    Q8_NAME_DERIVED, /* by the step that computed it; it yields to others */
    Q8_NAME_LITERAL, /* none: the value is written in its step */
} q8_naming;

/** The length of an axis that each request decides. */
#define Q8_ANY_LENGTH SIZE_MAX

/** The type and shape of a value, as far as they are known before any request. */
typedef struct {
    q8_dtype dtype;
    q8_shape shape;
    /* Or NULL. An input that has this static name, such as "int64", holds requests to its spec. */
    const char *declared_type;
    /* Axes of declared inputs that have the same number here, other than 0, have one length. */
    uint16_t ties[Q8_MAX_RANK];
} q8_tensor_spec;

typedef struct {
    const char *name;
    q8_slot_kind kind;
    q8_naming naming;
    const q8_tensor *tensor;    /* of a constant */
    const q8_tensor_spec *spec; /* of an input, if it is declared; otherwise NULL */
    bool takes_integers;        /* some step takes nothing else here */
    bool is_list;               /* and takes them as ids, indices, zero points or sizes */
} q8_slot;

static inline bool q8_slot_is_declared(const q8_slot *slot)
{
    return slot->spec && slot->spec->declared_type;
}

/** An argument of a step: a word, or slots (one, unless the argument is a list). */
typedef struct {
    bool is_given;
    int word;
    const size_t *slots;
    size_t count;
} q8_operand;

typedef struct {
    const q8_op_def *op;
    const char *error_prefix; /* for messages: "step 2 (linear)" */
    q8_operand operands[Q8_MAX_ARGS];
    size_t results[Q8_MAX_OUTPUTS];
    bool is_conversion; /* of a constant; the compiler added it */
} q8_step;

typedef struct {
    size_t *slots;
    size_t count, capacity; /* the capacity is 0 unless the list has grown in this graph */
} q8_slot_list;

/** Set `arena` and zero the rest. Operands' slot arrays are never changed, so copies share them. */
typedef struct {
    q8_arena *arena;
    q8_slot *slots;
    size_t slot_count, slot_capacity;
    q8_step *steps;
    size_t step_count, step_capacity;
    q8_slot_list outputs;
    q8_slot_list retained; /* other values that a run keeps, as it does its outputs */
} q8_graph;

static inline bool q8_arg_takes_integers(const q8_arg_def *arg)
{
    return arg->kind == Q8_ARG_INTEGERS || arg->kind == Q8_ARG_SIZES || arg->flags & Q8_ARG_CODES;
}

/** NULL if there are no steps. */
static inline q8_step *q8_graph_last_step(const q8_graph *graph)
{
    return graph->step_count ? &graph->steps[graph->step_count - 1] : NULL;
}

/** The step that computes a slot, or NULL. */
q8_step *q8_graph_producer(const q8_graph *graph, size_t slot);

/** The slot of the output named "output", or else of the first. There is at least one. */
size_t q8_graph_main_output(const q8_graph *graph);

/** True for an output, or a retained value. */
bool q8_graph_keeps(const q8_graph *graph, size_t slot);

/** Takes NULL too. */
static inline bool q8_step_is(const q8_step *step, q8_role role)
{
    return step && step->op->role == role;
}

bool q8_step_has_kind(const q8_step *step, q8_arg_kind kind);

/** A position among the slots that a step reads. Zero it to begin. */
typedef struct {
    int arg; /* of the slot that was last returned */
    size_t next_item;
} q8_cursor;

/** Q8_NONE after the last. */
size_t q8_step_next_slot(const q8_step *step, q8_cursor *cursor);

#define Q8_EACH_SLOT(slot, cursor, step) \
    for (q8_cursor cursor = {0}; ((slot) = q8_step_next_slot(step, &(cursor))) != Q8_NONE;)

/** The operand for an argument; NULL if the operator has no such argument. */
q8_operand *q8_step_operand(const q8_step *step, const char *name);

/** False also if the operator has no such argument. */
bool q8_step_gives(const q8_step *step, const char *name);

/** The one slot of that operand; Q8_NONE if there is none. */
size_t q8_step_slot(const q8_step *step, const char *name);

/** The value of that slot if it is a constant, or else NULL. */
const q8_tensor *q8_step_constant(const q8_graph *graph, const q8_step *step, const char *name);

/** The value of an argument that is a word, or of its default; 0 if there is neither. */
int q8_step_word(const q8_step *step, const char *name);

q8_status q8_graph_add_slot(q8_graph *graph, q8_slot slot, size_t *index, q8_error *err);

/** Makes `slot` the operand's value. */
q8_status q8_graph_bind(q8_graph *graph, q8_operand *operand, size_t slot, q8_error *err);

/** Makes a new constant the operand's value. */
q8_status q8_graph_bind_constant(q8_graph *graph, q8_operand *operand, const char *name,
                                 q8_naming naming, const q8_tensor *tensor, q8_error *err);

/** Writes a value into a step, as the argument of that name. */
q8_status q8_graph_set_argument(q8_graph *graph, q8_step *step, const char *name,
                                const q8_tensor *tensor, q8_error *err);

/** Appends a copy of a step that has its results' slots. */
q8_status q8_graph_append_step(q8_graph *graph, const q8_step *step, q8_error *err);

/**
 * Appends a copy of `step`, after giving it a slot for each result. `names` has one for each, or
 * is NULL for the operator's own.
 */
q8_status q8_graph_add_step(q8_graph *graph, q8_step *step, const char *const *names,
                            q8_error *err);

/** Adds a slot to a list, which may share its old array with another graph. */
q8_status q8_graph_list_slot(q8_graph *graph, q8_slot_list *list, size_t slot, q8_error *err);

/** A copy in `arena` that can be changed, and that must not outlive the original. */
q8_status q8_graph_copy(const q8_graph *graph, q8_arena *arena, q8_graph *copy, q8_error *err);

/** For each slot, the last step that reads it, step_count if it is kept, or Q8_NONE. */
size_t *q8_graph_last_uses(const q8_graph *graph, q8_arena *arena, q8_error *err);

/** Fills in the operator and the arguments of `node`, whose arena is set, from slots' values. */
q8_status q8_step_arguments(const q8_step *step, const q8_tensor *const *values, q8_node *node,
                            q8_error *err);
