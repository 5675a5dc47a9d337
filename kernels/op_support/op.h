/* The contract between operators and their callers, and the table of operators. */
#ifndef Q8_OP_H
#define Q8_OP_H

#include "kernels/base/tensor.h"
#include "kernels/base/work.h"
#include "kernels/isa/isa.h"

enum { Q8_MAX_ARGS = 14, Q8_MAX_OUTPUTS = 3, Q8_MAX_COMPANIONS = 3, Q8_MAX_LIST = 1024 };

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
    Q8_ARG_CODES = 1 << 6, /* whole numbers only, so JSON without a type is read as int32 */
};

extern const q8_word q8_flag_words[]; /* "false" and "true" */

typedef struct {
    const char *name;
    q8_arg_kind kind;
    unsigned flags;
    const q8_word *words;
    const char
        *fallback;    /* the default as a client would write it, or NULL; q8_op_plan applies it */
    const char *help; /* one sentence, for GET /v1/ops and the reference page */
} q8_arg_def;

typedef struct {
    bool is_given;
    int word;                        /* Q8_ARG_WORD */
    const q8_tensor *tensor;         /* the other kinds but Q8_ARG_TENSORS; NULL if there is none */
    const q8_tensor *const *tensors; /* Q8_ARG_TENSORS */
    size_t count;
    bool was_float; /* set by q8_op_plan() when it quantizes a weight */
} q8_arg;

/** Memory that a plan asks for. Its caller stores an aligned address in `*address` before any pass
 * runs, unless the plan was only a trial. */
typedef struct q8_buffer {
    void *address; /* of a pointer of any type */
    size_t bytes;
    int output; /* lives as long as this output and its companions, or -1: until the last pass */
    struct q8_buffer *next;
} q8_buffer;

typedef struct q8_op_def q8_op_def;

/**
 * One use of an operator. The caller zeroes it and fills in the first part; it must not move.
 *
 * While planning, an argument that is not a constant has its type, its shape and the counts
 * and axis of its parameters, but NULL pointers; so have the outputs. Passes therefore fetch every
 * pointer from its q8_tensor as they run. Its `packed` is not NULL if it will be packed, but
 * points nowhere yet. An output shares no memory with an argument.
 */
typedef struct {
    const q8_op_def *op;
    const q8_isa *isa;
    q8_arena *arena;               /* for the plan's own small records */
    q8_arg args[Q8_MAX_ARGS];      /* in the order of op->args */
    atomic_size_t *nonfinite_rows; /* or NULL: counts float rows that gave NaN */
    q8_work *value_checks; /* or NULL: takes, from `passes`, the checks of values that are there */

    q8_tensor *outputs[Q8_MAX_OUTPUTS]; /* in the order of op->outputs */
    /* What a reply needs beside output 0 to give it meaning: the scales of an int32 product. */
    q8_named_tensor companions[Q8_MAX_COMPANIONS];
    q8_buffer *buffers;
    q8_work passes; /* none of them a stage, and none allocates */
    size_t work;    /* multiply-adds plus elements, an empty axis counting as 1; saturating */
    /* Index i of axis 0 of every output depends on index i of the data arguments alone, and any
     * length of that axis would do: so calls may be stacked and cut apart again. */
    bool rows_independent;
    bool chose_scale; /* output 0 has parameters that the client did not give */
} q8_op_call;

/** A guess at a tensor that only a request will supply, for checking a model as it is stored. */
typedef struct {
    q8_tensor tensor;
    uint32_t certain;  /* bit i: every request that works has this dims[i]; for the last axis, at
                          any rank */
    bool is_flattened; /* a layer fixed the product of the axes after the first, shown as one */
} q8_stand_in;

/** How the last axis of an operator's outputs comes about. */
typedef enum {
    Q8_WIDTH_VARIES,
    Q8_WIDTH_KEPT,     /* output 0 has the shape of the data arguments */
    Q8_WIDTH_FIXED,    /* the other arguments decide it */
    Q8_WIDTH_CHANNELS, /* it varies, but the other arguments decide axis 1 */
} q8_width_rule;

struct q8_op_def {
    const char *name;
    const char *help;
    const q8_arg_def *args; /* ends with a NULL name; the first is a tensor or a list */
    const char *outputs[Q8_MAX_OUTPUTS];
    bool is_measurement; /* the next step's default input is not its output, but its input */
    q8_width_rule width;

    /** Checks the arguments and fills in the second part of `call`; q8_op_plan() calls it. */
    q8_status (*plan)(q8_op_call *call, q8_error *err);

    /**
     * Optional. Reshapes the stand-in for the data arguments that are NULL in `call`, so that it
     * suits the others if any tensor can. It never changes a last axis that is certain, and marks
     * the axes that the others decide. The arguments are as given, not yet converted or checked.
     */
    void (*fit)(const q8_op_call *call, q8_stand_in *data);
};

/** The operators that clients can name; it ends with NULL. */
extern const q8_op_def *const q8_ops[];

const q8_op_def *q8_op_find(const char *name);

size_t q8_op_output_count(const q8_op_def *op);

/** The position of an argument in op->args, or -1. */
int q8_op_arg_index(const q8_op_def *op, const char *name);

/**
 * Checks and converts the arguments as their definitions say, then plans the operator, in time
 * and memory that do not grow with the data arguments or the outputs. Values that are already
 * there are checked now unless they are very many, the rest by a pass. A message starts with the
 * argument at fault. A failure that another shape of a data argument could avoid is Q8_ESHAPE;
 * another type, Q8_ETYPE.
 */
q8_status q8_op_plan(q8_op_call *call, q8_error *err);

/** The most that any pass of a planned call needs. */
size_t q8_op_scratch_bytes(const q8_op_call *call);

extern const q8_op_def q8_op_linear, q8_op_fully_connected, q8_op_sum, q8_op_softmax, q8_op_top_k;

/* Operators that only the graph uses. */

/** (weight, [scaling: q8_scaling_words]) -> what Q8_ARG_WEIGHT or Q8_ARG_FILTER would make of it,
 * with parameters on axis 0. Float weights get one scale per output, or one in all. */
extern const q8_op_def q8_op_pack_weight, q8_op_pack_filter;
typedef enum { Q8_SCALE_ROWS, Q8_SCALE_TENSOR } q8_scaling;
extern const q8_word q8_scaling_words[]; /* "row" and "tensor" */

/** (input) -> an unpacked copy, parameters included. */
extern const q8_op_def q8_op_copy;

/** linear's arguments in their order, then `k` -> top_k of its float32 result, which is never
 * held whole. `flatten` and `input_scaling` default as in linear. */
extern const q8_op_def q8_op_linear_top_k;

#endif
