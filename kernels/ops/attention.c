/*
 * Attention within packed sequences. A sequence's queries are cut into blocks. The offsets are not
 * known while planning, so a tile is one head of those blocks that start in one window of rows.
 */
#include <math.h>

#include "kernels/op_support/sequences.h"
#include "kernels/ops/table.h"

enum { QUERY, KEY, VALUE, OFFSETS, HEADS, MAX_LENGTH, BIAS };

typedef struct {
    const q8_node *node;
    q8_sequences sequences;
    size_t heads, head_width, windows;
    size_t kernel_floats; /* of the scratch; a block's bias follows them */
} attention;

/* Lays out one head's bias as q8_attention wants it, for queries from `first_query` on. */
static void spread_bias(const attention *self, size_t head, size_t first_query, size_t keys,
                        float *line)
{
    const q8_tensor *bias = self->node->args[BIAS].tensor;
    const float *table = bias->data;
    const ptrdiff_t reach = (ptrdiff_t)(bias->shape.dims[0] / 2);
    ptrdiff_t distance = (ptrdiff_t)(keys - 1 - first_query);
    for (size_t i = 0; i < keys + Q8_QUERY_BLOCK; i++, distance--) {
        const ptrdiff_t clamped = distance > reach ? reach : distance < -reach ? -reach : distance;
        line[i] = table[(size_t)(clamped + reach) * self->heads + head] * Q8_LOG2_E;
    }
}

static void attend_block(const attention *self, size_t head, q8_row_range sequence, size_t row,
                         float *scratch)
{
    const q8_node *node = self->node;
    const size_t width = self->sequences.width;
    const size_t column = head * self->head_width;
    const q8_attention block = {
        .query = q8_address_at(node->args[QUERY].tensor, row * width + column),
        .key = q8_address_at(node->args[KEY].tensor, sequence.first * width + column),
        .value = q8_address_at(node->args[VALUE].tensor, sequence.first * width + column),
        .out = q8_address_at(node->outputs[0], row * width + column),
        .queries = q8_min(Q8_QUERY_BLOCK, sequence.end - row),
        .keys = sequence.end - sequence.first,
        .width = self->head_width,
        .stride = width,
        .scale = Q8_LOG2_E / sqrtf((float)self->head_width),
        .bias = node->args[BIAS].tensor ? scratch + self->kernel_floats : NULL,
    };
    if (block.bias)
        spread_bias(self, head, row - sequence.first, block.keys, scratch + self->kernel_floats);
    node->isa->vector->attend(&block, scratch);
}

static q8_status attend(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)err;
    const attention *self = context;
    for (size_t tile = begin; tile < end; tile++) {
        const size_t first = tile % self->windows * Q8_QUERY_BLOCK;
        const size_t stop = q8_min(first + Q8_QUERY_BLOCK, self->sequences.rows);
        for (size_t row = first; row < stop;) {
            const q8_row_range sequence = q8_sequence_around(&self->sequences, row);
            row = sequence.first + q8_round_up(row - sequence.first, Q8_QUERY_BLOCK);
            if (row < sequence.end)
                attend_block(self, tile / self->windows, sequence, row, scratch);
            row = sequence.end;
        }
    }
    return Q8_OK;
}

static q8_status check_shapes(const q8_node *node, size_t heads, q8_error *err)
{
    const q8_shape *query = &node->args[QUERY].tensor->shape;
    for (int i = KEY; i <= VALUE; i++) {
        const q8_shape *shape = &node->args[i].tensor->shape;
        if (!q8_shape_equal(shape, query))
            return q8_fail(err, Q8_ESHAPE, "%s: has shape %s, but query has %s",
                           node->op->args[i].name, q8_shape_print(shape).text,
                           q8_shape_print(query).text);
    }
    const q8_tensor *bias = node->args[BIAS].tensor;
    if (bias &&
        (bias->shape.rank != 2 || bias->shape.dims[0] % 2 == 0 || bias->shape.dims[1] != heads))
        return q8_fail(err, Q8_ESHAPE, "bias: has shape %s; expected [2R + 1, %zu]",
                       q8_shape_print(&bias->shape).text, heads);
    if (query->dims[1] % heads)
        return q8_fail(err, Q8_ESHAPE, "heads: is %zu, which does not divide the width, %zu", heads,
                       query->dims[1]);
    return Q8_OK;
}

/* The two products for every query against `keys` keys. An exponential counts as a few terms. */
static size_t multiply_adds(const attention *self, size_t keys)
{
    enum { EXPONENTIAL = 16 };
    const size_t per_pair =
        q8_size_mul(self->heads, q8_size_add(self->head_width, EXPONENTIAL / 2));
    return q8_size_mul(q8_size_mul(self->sequences.rows, keys), q8_size_mul(per_pair, 2));
}

static q8_status plan_attention(q8_node *node, q8_error *err)
{
    const q8_tensor *limit = node->args[MAX_LENGTH].tensor;
    const size_t max_length = limit ? (size_t)q8_first_int(limit) : SIZE_MAX;
    attention self = {node, .heads = (size_t)q8_first_int(node->args[HEADS].tensor)};
    Q8_TRY(q8_plan_sequences(node, node->args[OFFSETS].tensor, max_length, &self.sequences, err));
    Q8_TRY(check_shapes(node, self.heads, err));
    Q8_TRY(q8_plan_output(node, 0, Q8_FLOAT32, &node->args[QUERY].tensor->shape, err));
    const size_t rows = self.sequences.rows;
    if (rows == 0 || self.sequences.width == 0)
        return Q8_OK;

    /* Limits get the worst case. The scheduler gets a guess: twice the mean length. */
    const size_t longest = q8_min(max_length, rows);
    const size_t usual = q8_min(longest, 2 * q8_ceil_div(rows, q8_max(self.sequences.count, 1)));
    self.head_width = self.sequences.width / self.heads;
    self.windows = q8_ceil_div(rows, Q8_QUERY_BLOCK);
    self.kernel_floats = q8_attention_scratch_floats(longest, self.head_width);
    node->work = q8_size_add(node->work, q8_size_mul(multiply_adds(&self, longest), sizeof(float)));
    const size_t floats = q8_size_add(self.kernel_floats, q8_size_add(longest, Q8_QUERY_BLOCK));
    const q8_pass pass = {
        .run = attend,
        Q8_COPY_OF(self),
        .tiles = q8_size_mul(self.heads, self.windows),
        .cost_ns = multiply_adds(&self, q8_max(usual, Q8_QUERY_BLOCK)) /
                   node->isa->vector->float_multiply_adds_per_ns,
        .scratch_bytes = q8_size_mul(floats, sizeof(float)),
    };
    return q8_plan_pass(node, &pass, err);
}

enum { OPERAND = Q8_ARG_REQUIRED | Q8_ARG_DATA, COUNT = Q8_ARG_SINGLE | Q8_ARG_POSITIVE };

static const q8_arg_def attention_args[] = {
    {"query", Q8_ARG_FLOATS, OPERAND, .help = "[tokens, width], with the heads side by side."},
    {"key", Q8_ARG_FLOATS, OPERAND, .help = "Of the same shape."},
    {"value", Q8_ARG_FLOATS, OPERAND, .help = "Of the same shape."},
    Q8_OFFSETS_ARG,
    {"heads", Q8_ARG_SIZES, COUNT, Q8_DEFAULT_INT(1), .help = "It must divide the width."},
    {"max_length", Q8_ARG_SIZES, COUNT,
     .help = "The most rows that a sequence may have, which bounds the work and memory of a call."},
    {"bias", Q8_ARG_FLOATS,
     .help = "[2R + 1, heads]. Row R + key - query, or the nearest one, is added to the scores."},
    {0},
};

const q8_op_def q8_op_attention = {
    .name = "attention",
    .help = "softmax(query * transposed key / sqrt(head width) + bias) * value, for each head and "
            "within each sequence.",
    .args = attention_args,
    .outputs = {"output"},
    .plan = plan_attention,
};
