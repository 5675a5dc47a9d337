#include "kernels/op_support/qparams.h"
#include "kernels/ops/table.h"

enum { INPUT, MODE, AXIS, KEEP_AXIS };

enum { STRIP = 16, TILE_NS = 20 }; /* the columns of a tile fill a cache line */

/* The input is [outer, length, inner], and a tile is a strip of the columns of one matrix. */
typedef struct {
    const q8_node *node;
    size_t length, inner;
} reduction;

static q8_status reduce_strips(void *context, size_t begin, size_t end, void *scratch,
                               q8_error *err)
{
    (void)scratch, (void)err;
    const reduction *self = context;
    const q8_node *node = self->node;
    const q8_vector_kernels *vector = node->isa->vector;
    const q8_reduction mode = (q8_reduction)node->args[MODE].word;
    const size_t strips = q8_ceil_div(self->inner, STRIP);
    for (size_t tile = begin; tile < end; tile++) {
        const size_t first = tile / strips * self->inner;
        const size_t column = tile % strips * STRIP;
        const float *in = q8_address_at(node->args[INPUT].tensor,
                                        self->length ? first * self->length + column : 0);
        float *out = q8_address_at(node->outputs[0], first + column);
        if (self->inner == 1)
            *out = vector->reduce_row(mode, in, self->length);
        else
            vector->reduce_columns(mode, in, self->length, self->inner,
                                   q8_min(STRIP, self->inner - column), out);
    }
    return Q8_OK;
}

static q8_status plan_reduce(q8_node *node, q8_error *err)
{
    const q8_shape *from = &node->args[INPUT].tensor->shape;
    int axis = q8_first_int(node->args[AXIS].tensor);
    Q8_TRY(q8_normalize_axis(&axis, from, err));
    q8_shape shape = {0};
    for (int i = 0; i < from->rank; i++) {
        if (i != axis || node->args[KEEP_AXIS].word)
            shape.dims[shape.rank++] = i == axis ? 1 : from->dims[i];
    }
    Q8_TRY(q8_plan_output(node, 0, Q8_FLOAT32, &shape, err));
    node->stacking = axis > 0 ? Q8_STACK_ROWS : Q8_STACK_NEVER;

    reduction self = {node, from->dims[axis], q8_shape_product(from, axis + 1, from->rank)};
    const size_t tiles =
        q8_size_mul(q8_shape_product(from, 0, axis), q8_ceil_div(self.inner, STRIP));
    const q8_pass pass = {.run = reduce_strips,
                          Q8_COPY_OF(self),
                          .tiles = tiles,
                          .cost_ns =
                              q8_size_add(q8_shape_count(from) / 2, q8_size_mul(tiles, TILE_NS))};
    return q8_plan_pass(node, &pass, err);
}

static const q8_word mode_words[] = {
    {"sum", Q8_REDUCE_SUM},
    {"mean", Q8_REDUCE_MEAN},
    {"max", Q8_REDUCE_MAX},
    {"min", Q8_REDUCE_MIN},
    {"l1", Q8_REDUCE_L1},
    {"l2", Q8_REDUCE_L2},
    {0},
};

static const q8_arg_def reduce_args[] = {
    Q8_INPUT_ARG(Q8_ARG_FLOATS, "Values with at least one axis."),
    {"mode", Q8_ARG_WORD, Q8_ARG_REQUIRED, mode_words,
     .help = "l1 is the sum of the magnitudes, and l2 the root of the sum of the squares."},
    {"axis", Q8_ARG_SIZES, Q8_ARG_SINGLE, Q8_DEFAULT_INT(-1),
     .help = "The axis to reduce; a negative one counts from the end."},
    {"keep_axis", Q8_ARG_WORD, 0, q8_flag_words, "false",
     .help = "Keeps that axis in the output, with a length of 1."},
    {0},
};

const q8_op_def q8_op_reduce = {
    .name = "reduce",
    .help = "Makes one value of all those along an axis.",
    .args = reduce_args,
    .outputs = {"output"},
    .changes_axes = true,
    .plan = plan_reduce,
};
