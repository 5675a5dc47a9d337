/*
 * What an ONNX graph is translated to: values, each a constant, an input or one of q8d's steps.
 *
 * A graph keeps its first failure. A function that makes a value gives NULL if it fails or if the
 * graph has failed before, and then reads no argument. So calls can be nested, and checked once.
 */
#pragma once

#include "kernels/base/names.h"
#include "kernels/op_support/op.h"
#include "proto/formats/binary.h"
#include "proto/model/notes.h"

/** The most numbers that shape arithmetic has in a list, and that any other work is done on here.
 */
enum { Q8_ONNX_MAX_LIST = 64, Q8_ONNX_MAX_VECTOR = 1 << 16 };

/**
 * A length that requests decide is a symbol, both in a shape and in a constant that was made of
 * one. Equal symbols are equal lengths. Any other length is at most INT32_MAX.
 */
#define Q8_ONNX_FIRST_SYMBOL (INT64_C(1) << 62)

static inline bool q8_onnx_is_symbol(uint64_t length)
{
    return length >> 32 == Q8_ONNX_FIRST_SYMBOL >> 32;
}

typedef enum {
    Q8_ONNX_CONSTANT,
    Q8_ONNX_INPUT,
    Q8_ONNX_STEP,
    /* The rest are no tensors, and only the nodes that complete their patterns take them. */
    Q8_ONNX_STRINGS,         /* a constant list of `labels` */
    Q8_ONNX_CLASS,           /* the one of `labels` that has the best score in `source` */
    Q8_ONNX_CLASS_SCORES,    /* `source` as a map from `labels` */
    Q8_ONNX_TABLE_CODES,     /* the rows `source` of the 8-bit table `weight` */
    Q8_ONNX_DYNAMIC_CODES,   /* these three are what DynamicQuantizeLinear makes of `source` */
    Q8_ONNX_DYNAMIC_SCALE,   /* times `scale`, if that is set */
    Q8_ONNX_DYNAMIC_ZERO,    /* the zero point */
    Q8_ONNX_DYNAMIC_PRODUCT, /* those codes times `weight`, which has `zero_point` */
    Q8_ONNX_UNAVAILABLE,     /* an output or a type of constant that is not supported */
} q8_onnx_kind;

typedef struct q8_onnx_value q8_onnx_value;

/** A list, such as `inputs`, has one of these for each item, side by side. */
typedef struct {
    const char *key;
    q8_onnx_value *value; /* or NULL for a word */
    const char *word;
} q8_onnx_arg;

struct q8_onnx_value {
    q8_onnx_kind kind;
    const char *name;       /* that the file gives it, or NULL */
    const q8_element *type; /* a step's booleans are floats, and its int64 is int32 */
    q8_shape shape;
    bool is_variable; /* it depends on an input; other steps run once, when the model is loaded */

    const char *data; /* of a constant */
    bool is_transposed, has_symbols;
    q8_onnx_value *scale, *zero_point; /* of a weight's codes */

    const q8_op_def *op; /* of a step */
    q8_onnx_arg *args;
    size_t arg_count, arg_capacity;
    bool is_expansion; /* it multiplies by ones */
    const double
        *row_factors; /* or NULL: what the rows of its weight are yet to be multiplied by */

    q8_onnx_value *source, *weight;
    q8_strings labels;

    /* These are set by q8_onnx_sort(). */
    size_t visit, uses, next_arg;
    q8_onnx_value *user, *next;
    const char *final_name;
};

/** Set `passes`, and zero the rest. */
typedef struct {
    q8_passes *passes;
    q8_error error;
    q8_notes notes;
    size_t *lengths; /* for each symbol: the one length that the model allows, or 0 */
    size_t symbol_count, symbol_capacity;
    size_t input_symbols; /* so many come first and are axes of inputs; the rest are computed */

    q8_onnx_arg *inputs, *outputs; /* with their names as keys */
    size_t input_count, output_count;
    q8_strings labels;

    q8_onnx_value *first; /* of the values that the outputs need, each after its arguments */
    size_t visit, step_count;
} q8_onnx_graph;

typedef struct {
    size_t count;
    int64_t items[Q8_ONNX_MAX_LIST];
} q8_onnx_list;

/* ---- Failures ---- */

static inline bool q8_onnx_has_failed(const q8_onnx_graph *g)
{
    return g->error.status != Q8_OK;
}

void q8_onnx_set_failure(q8_onnx_graph *g, q8_status status, const char *format, ...) Q8_PRINTF(3);

/** Both yield NULL. The first is for what is valid but not supported. */
#define q8_onnx_refuse(g, ...) (q8_onnx_set_failure(g, Q8_EFORMAT, __VA_ARGS__), NULL)
#define q8_onnx_reject(g, ...) (q8_onnx_set_failure(g, Q8_EMALFORMED, __VA_ARGS__), NULL)

void q8_onnx_warn(q8_onnx_graph *g, const char *sentence);

/** Zeroed elements. */
void *q8_onnx_alloc(q8_onnx_graph *g, size_t count, size_t size);

/* ---- Lengths ---- */

size_t q8_onnx_new_symbol(q8_onnx_graph *g);

/** Fails unless the two can be equal. A symbol that meets a number may only be that number. Only an
 * input's axis can be held to one, so a computed symbol fails with any but 1. */
bool q8_onnx_match_lengths(q8_onnx_graph *g, size_t a, size_t b);

/** The product of the lengths of axes [begin, end), which may be a new symbol. */
size_t q8_onnx_length_of(q8_onnx_graph *g, const q8_shape *shape, int begin, int end);

/** By NumPy's rules. */
bool q8_onnx_broadcast(q8_onnx_graph *g, const q8_shape *a, const q8_shape *b, q8_shape *out);

/** An axis that may count from the end, as one that does not. It is 0 after a failure. */
int q8_onnx_axis(q8_onnx_graph *g, int64_t axis, int rank);

/* ---- Values ---- */

/** A copy of `fields`. */
q8_onnx_value *q8_onnx_new_value(q8_onnx_graph *g, const q8_onnx_value *fields);

static inline bool q8_onnx_is_tensor(const q8_onnx_value *value)
{
    return value->kind <= Q8_ONNX_STEP;
}

static inline bool q8_onnx_is_float_type(const q8_element *type)
{
    return type && type->dtype == Q8_FLOAT32 && type != &q8_booleans;
}

static inline bool q8_onnx_is_float(const q8_onnx_value *value)
{
    return q8_onnx_is_float_type(value->type);
}

static inline bool q8_onnx_is_integer(const q8_onnx_value *value)
{
    return value->type && value->type->dtype != Q8_FLOAT32;
}

static inline bool q8_onnx_is_codes(const q8_onnx_value *value)
{
    return q8_onnx_is_integer(value) && value->type->size == 1;
}

static inline bool q8_onnx_is_constant(const q8_onnx_value *value)
{
    return value && value->kind == Q8_ONNX_CONSTANT;
}

static inline size_t q8_onnx_count(const q8_onnx_value *value)
{
    return q8_shape_count(&value->shape);
}

/** The length of its last axis, or 1. */
static inline size_t q8_onnx_width(const q8_onnx_value *value)
{
    return value->shape.rank ? value->shape.dims[value->shape.rank - 1] : 1;
}

/* ---- Constants ---- */

/** It does not copy `data`. */
q8_onnx_value *q8_onnx_constant(q8_onnx_graph *g, const q8_element *type, const q8_shape *shape,
                                const void *data);
q8_onnx_value *q8_onnx_float(q8_onnx_graph *g, double number);
q8_onnx_value *q8_onnx_floats(q8_onnx_graph *g, const float *numbers, size_t count);
q8_onnx_value *q8_onnx_integer(q8_onnx_graph *g, int64_t number);

/** A list, which may hold symbols; or with a rank of 0, its one item. */
q8_onnx_value *q8_onnx_integers(q8_onnx_graph *g, const q8_onnx_list *list, int rank);

/** An element, in row-major order. */
double q8_onnx_number(const q8_onnx_value *constant, size_t index);

/** True for a constant that is one float. Takes NULL too. */
bool q8_onnx_is_scalar(const q8_onnx_value *value);

/** True for a short constant of integers with at most one axis. */
bool q8_onnx_is_list(const q8_onnx_value *value);

/** Fails for anything else; `what` names it then. */
bool q8_onnx_read_list(q8_onnx_graph *g, const q8_onnx_value *value, const char *what,
                       q8_onnx_list *list);

/** True if it broadcasts against `data` with one value, or one for each index of `axis`. */
bool q8_onnx_lies_along(const q8_onnx_value *value, const q8_shape *data, int axis);

q8_binary q8_onnx_binary_of(const q8_onnx_value *constant);

/* ---- Steps ---- */

/** A step that gives floats, with `input` as its first argument. A NULL shape is that of `input`.
 */
q8_onnx_value *q8_onnx_step(q8_onnx_graph *g, const char *op, q8_onnx_value *input,
                            const q8_shape *shape);

/** The same for a step that only moves elements, and so keeps their type. */
q8_onnx_value *q8_onnx_move(q8_onnx_graph *g, const char *op, q8_onnx_value *input,
                            const q8_shape *shape);

/** These add an argument, unless it is NULL, and return the step. */
q8_onnx_value *q8_onnx_with(q8_onnx_graph *g, q8_onnx_value *step, const char *key,
                            q8_onnx_value *value);
q8_onnx_value *q8_onnx_with_word(q8_onnx_graph *g, q8_onnx_value *step, const char *key,
                                 const char *word);

/** True for a step of that operator. This and the next two take NULL, and anything but a step. */
bool q8_onnx_is(const q8_onnx_value *value, const char *op);
q8_onnx_arg *q8_onnx_find_arg(const q8_onnx_value *step, const char *key);
q8_onnx_value *q8_onnx_operand(const q8_onnx_value *step, const char *key);

/* ---- The whole ---- */

/** Lists what the outputs need, from `g->first`, and counts the uses of each. */
void q8_onnx_sort(q8_onnx_graph *g);

/** In patterns.c: one step that does the work of this one and of some before it, or else itself. */
q8_onnx_value *q8_onnx_simplify(q8_onnx_graph *g, q8_onnx_value *step);

/** In fuse.c: makes a step of a sorted graph a part of the layer before it, if it can be. */
void q8_onnx_fuse(q8_onnx_graph *g, q8_onnx_value *step);

/** Likewise: adds the passes that apply a layer's `row_factors`. */
void q8_onnx_scale_weight(q8_onnx_graph *g, q8_onnx_value *layer);

/** In write.c, for a sorted graph. */
q8_status q8_onnx_write(q8_onnx_graph *g, q8_body *body, q8_error *err);
