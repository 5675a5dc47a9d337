/* What the operator suites share: tensors, and the ways of running a call. */
#ifndef Q8_TESTS_OPS_RIG_H
#define Q8_TESTS_OPS_RIG_H

#include "kernels/isa/isa.h"
#include "kernels/op_support/op.h"
#include "kernels/ops/table.h"
#include "suite.h"

#define SHAPE(...) ((q8_shape){Q8_LENGTH(((size_t[]){__VA_ARGS__})), {__VA_ARGS__}})

/** Holds all that the functions below return, until rig_release(). */
extern q8_arena rig_arena;
void rig_release(void);

/** A suite of one case, which calls rig_release() after each test. */
Suite *rig_suite(const char *name, TCase **tests);

/** A tensor with no data. */
q8_tensor *spec(q8_dtype dtype, q8_shape shape);
/** Floats in [-2, 2], 8-bit codes over their whole type, or int32 in [-1000, 1000]. */
q8_tensor *noise(q8_dtype dtype, q8_shape shape);
q8_tensor *positive(size_t count);
/** int32 in [0, limit). */
q8_tensor *indices_below(size_t count, size_t limit);
q8_tensor *number(double value);

/** Attaches random parameters, one of each for Q8_NO_AXIS. */
q8_tensor *quantized(q8_tensor *tensor, int axis);
/** What q8_op_pack_weight makes of it, for the instruction set of whichever call uses it. */
q8_tensor *packed(q8_tensor *tensor);

/** An argument. A name may repeat, to make a list. */
typedef struct {
    const char *name;
    const q8_tensor *tensor;
    const char *word;
} named_arg;

typedef struct {
    const q8_op_def *op;
    named_arg args[Q8_MAX_ARGS];
} request;

#define ARG(name, value)  \
    {                     \
        name, value, NULL \
    }
#define WORD(name, value) \
    {                     \
        name, NULL, value \
    }
#define REQUEST(op_name, ...) ((request){find_op(op_name), {__VA_ARGS__}})

/** Also those that only the graph uses. */
const q8_op_def *find_op(const char *name);

typedef struct {
    int isa;       /* an index for q8_isa_usable() */
    bool scatters; /* cuts passes at random, and runs the slices in a random order if allowed */
    bool defers;   /* holds back the values of all but settings until after planning */
} run_style;

int best_isa(void);

/** A call with its arguments, not yet planned. */
q8_node *bind_call(const request *what, int isa);
q8_status try_run(const request *what, run_style style, q8_node **out, q8_error *err);
/** Fails the test unless the call succeeds. */
q8_node *run(const request *what, run_style style);

/** Compares type, shape, elements and parameters. */
void assert_same_tensor(const q8_tensor *a, const q8_tensor *b, const char *what);
void assert_same_results(const q8_node *a, const q8_node *b);

#endif
