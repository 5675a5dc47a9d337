/* The contract between operators and their callers. */
#pragma once

#include "kernels/base/passes.h"
#include "kernels/base/tensor.h"
#include "kernels/gemm/instruction_set.h"

enum { Q8_MAX_ARGS = 15, Q8_MAX_OUTPUTS = 3, Q8_MAX_SIDE_OUTPUTS = 3, Q8_MAX_LIST = 1024 };

/** What an argument accepts, and what q8_op_plan() turns it into before the operator sees it. */
typedef enum {
    Q8_ARG_TENSOR,   /* any type, with its parameters; unpacked */
    Q8_ARG_TENSORS,  /* 1 to Q8_MAX_LIST of those */
    Q8_ARG_FLOATS,   /* float32; integers are dequantized */
    Q8_ARG_INTEGERS, /* int32; floats must be whole */
    Q8_ARG_WEIGHT,   /* packed [N, K]: K is the last axis */
    Q8_ARG_FILTER,   /* packed, shape kept: N is the first axis */
    /* Settings decide shapes and types, so they cannot be the result of a step. */
    Q8_ARG_SIZES, /* int32 whose values `plan` can read */
    Q8_ARG_WORD,  /* one of `words`; a flag is one of q8_flag_words */
} q8_arg_kind;

/** Checks on an argument's values. They combine. */
enum {
    Q8_ARG_REQUIRED = 1 << 0,
    Q8_ARG_DATA = 1 << 1,   /* what is computed on; an unbound name here is a model's input */
    Q8_ARG_SINGLE = 1 << 2, /* exactly one value */
    Q8_ARG_FINITE = 1 << 3,
    Q8_ARG_POSITIVE = 1 << 4,
    Q8_ARG_NOT_NEGATIVE = 1 << 5,
    Q8_ARG_CODES = 1 << 6,        /* whole numbers only, so JSON without a type is read as int32 */
    Q8_ARG_PER_COLUMN = 1 << 7,   /* several values here are as many as the data's last axis has */
    Q8_ARG_AS_IT_IS = 1 << 8,     /* a weight in any precision, which the operator packs itself */
    Q8_ARG_OWN_SHAPE = 1 << 9,    /* data whose shape follows from no other argument's */
    Q8_ARG_BROADCAST = 1 << 10,   /* such data, repeated to fit the rest of the data */
    Q8_ARG_PER_CHANNEL = 1 << 11, /* as many values as axis 1 of the data has */
};

typedef enum { Q8_SCALE_ROWS, Q8_SCALE_TENSOR } q8_scaling;

extern const q8_word q8_flag_words[];    /* "false" and "true" */
extern const q8_word q8_scaling_words[]; /* "row" and "tensor" */
extern const q8_word q8_activation_words[], q8_integer_dtype_words[];

typedef struct {
    const char *name;
    q8_arg_kind kind;
    unsigned flags;
    const q8_word *words;
    const char *default_text;        /* as a client would write it, or NULL */
    const q8_tensor *default_tensor; /* the same as a value, unless it is a word */
    const char *help;                /* one sentence, for GET /v1/ops and the reference page */
} q8_arg_def;

/* These give both fields of a numeric default. */
#define Q8_DEFAULT(dtype, type, value)                           \
    .default_text = #value, .default_tensor = &(const q8_tensor) \
    {                                                            \
        dtype, .data = &(type)                                   \
        {                                                        \
            value                                                \
        }                                                        \
    }
#define Q8_DEFAULT_FLOAT(value) Q8_DEFAULT(Q8_FLOAT32, float, value)
#define Q8_DEFAULT_INT(value) Q8_DEFAULT(Q8_INT32, int32_t, value)

typedef struct {
    bool is_given;
    int word;                        /* Q8_ARG_WORD */
    const q8_tensor *tensor;         /* the other kinds but Q8_ARG_TENSORS; NULL if there is none */
    const q8_tensor *const *tensors; /* Q8_ARG_TENSORS */
    size_t count;
    bool is_constant; /* set by q8_op_plan() for Q8_ARG_BROADCAST */
    bool was_float;   /* set by q8_op_plan() when it packs a weight */
} q8_arg;

/** In place of an output's index: memory that lasts until the last layer that shares it. */
enum { Q8_SHARED_CODES = Q8_MAX_OUTPUTS };

/** Memory that a plan asks for. Its caller stores an aligned address in `*address` before any pass
 * runs, unless the plan was only a trial. */
typedef struct q8_buffer {
    void *address; /* of a pointer of any type */
    size_t bytes;
    int output; /* lives as long as this output and its side outputs, or -1: until the last pass */
    struct q8_buffer *next;
} q8_buffer;

/** How calls may be joined along axis 0 of their data, and cut apart again, with no change. */
typedef enum {
    Q8_STACK_NEVER,
    Q8_STACK_SEQUENCES, /* a row depends on those of its sequence, so whole sequences may be */
    Q8_STACK_ROWS,      /* a row of each output depends on that row of the data alone */
} q8_stacking;

typedef struct q8_op_def q8_op_def;

/**
 * One use of an operator. The caller zeroes it and fills in the first part; it must not move.
 *
 * While planning, an argument that is not a constant has its type, its shape and the counts
 * and axis of its parameters, but NULL pointers; so have the outputs. Passes therefore fetch every
 * pointer from its q8_tensor as they run.
 */
typedef struct {
    const q8_op_def *op;
    const q8_isa *isa;
    q8_arena *arena;               /* for the plan's own small records */
    q8_arg args[Q8_MAX_ARGS];      /* in the order of op->args */
    atomic_size_t *nonfinite_rows; /* or NULL: counts float rows that gave NaN */
    size_t stacked_calls;          /* how many calls the data stands for, if more than one */
    q8_passes
        *value_checks; /* or NULL: takes, from `passes`, the checks of values that are there */
    /* Or NULL. Layers that read one input share its rotated codes here. The one that finds NULL
     * makes them, in buffers for Q8_SHARED_CODES. */
    const q8_tensor **shared_codes;

    q8_tensor *outputs[Q8_MAX_OUTPUTS]; /* in the order of op->outputs */
    /* What a reply needs beside output 0 to give it meaning: the scales of an int32 product. */
    q8_named_tensor side_outputs[Q8_MAX_SIDE_OUTPUTS];
    q8_buffer *buffers;
    q8_passes passes; /* none of them a stage, and none allocates */
    size_t work;      /* multiply-adds plus elements, an empty axis counting as 1; saturating */
    q8_stacking stacking;
    bool is_view;     /* output 0 lies in the memory of argument 0; see q8_plan_output_view() */
    bool chose_scale; /* output 0 has parameters that the client did not give */
} q8_node;

/** What an operator is to a classifier. Other code asks this, and never which operator it is. */
typedef enum {
    Q8_ROLE_NONE,
    Q8_ROLE_LAYER,   /* output column i is the input times row i of `weight`, or of its `indices` */
    Q8_ROLE_RANKING, /* gives the `k` best values of each row, and their indices */
    Q8_ROLE_SOFTMAX, /* or its logarithm */
    Q8_ROLE_SIGMOID,
    Q8_ROLE_ODD, /* f(-x) = -f(x), unless an argument moves the zero or makes codes unsigned */
} q8_role;

/** The type of an operator's first output, as far as it is known without a plan. */
typedef enum {
    Q8_GIVES_FLOATS, /* unless its `out_type` says otherwise */
    Q8_GIVES_CODES,
    Q8_GIVES_SAME_TYPE, /* as its first argument */
    Q8_GIVES_WEIGHT,    /* codes or floats, as its `precision` keeps them */
} q8_giving;

struct q8_op_def {
    const char *name;
    const char *help;
    const q8_arg_def *args; /* ends with a NULL name; the first is a tensor or a list */
    const char *outputs[Q8_MAX_OUTPUTS];
    bool is_measurement; /* the next step's default input is not its output, but its input */
    bool keeps_shape;    /* output 0 has the shape of the data, and its columns mean the same */
    bool changes_axes;   /* its settings say which axes of the data it moves, joins or drops */
    int variant;         /* tells apart operators that share their functions */
    q8_role role;
    q8_giving gives;
    const q8_op_def *with_ranking; /* or NULL: it and a ranking in one; its arguments, then `k` */

    /** Checks the arguments and fills in the second part of `node`; q8_op_plan() calls it. */
    q8_status (*plan)(q8_node *node, q8_error *err);
};

size_t q8_op_output_count(const q8_op_def *op);

/** The position of an argument in op->args, or -1. */
int q8_op_arg_index(const q8_op_def *op, const char *name);

/** The argument of that name, or NULL if the operator has none. */
const q8_arg *q8_op_arg(const q8_node *node, const char *name);

static inline bool q8_arg_is_data(const q8_arg_def *def)
{
    return def->flags & Q8_ARG_DATA;
}

/**
 * Checks and converts the arguments as their definitions say, then plans the operator, in time
 * and memory that do not grow with the data arguments or the outputs. Values that are already
 * there are checked now unless they are very many, the rest by a pass. A message starts with the
 * argument at fault. A failure that another shape of a data argument could avoid is Q8_ESHAPE;
 * another type, Q8_ETYPE.
 */
q8_status q8_op_plan(q8_node *node, q8_error *err);

/** The most that any pass of a planned node needs. */
size_t q8_op_scratch_bytes(const q8_node *node);
