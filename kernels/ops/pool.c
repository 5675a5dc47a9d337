/* One row for each packed sequence. A tile is a band of columns of one sequence. */
#include <math.h>

#include "kernels/op_support/sequences.h"
#include "kernels/ops/table.h"

enum { INPUT, OFFSETS, MODE, SKIP, WEIGHTS };
enum { MEAN, FIRST, MAX, MEAN_SQRT_LENGTH, WEIGHTED_MEAN, LAST };
enum { BAND = 512 };

static const q8_word mode_words[] = {
    {"mean", MEAN},
    {"cls", FIRST},
    {"max", MAX},
    {"mean_sqrt_len_tokens", MEAN_SQRT_LENGTH},
    {"weightedmean", WEIGHTED_MEAN},
    {"lasttoken", LAST},
    {0},
};

typedef struct {
    const q8_node *node;
    q8_sequences sequences;
    size_t bands;
} pooling;

static q8_row_range pooled_rows(const q8_node *node, q8_row_range rows, size_t index)
{
    const q8_tensor *skip = node->args[SKIP].tensor;
    if (skip)
        rows.first = q8_min(rows.first + (size_t)((const int32_t *)skip->data)[index], rows.end);
    if (rows.first < rows.end && node->args[MODE].word == FIRST)
        rows.end = rows.first + 1;
    if (rows.first < rows.end && node->args[MODE].word == LAST)
        rows.first = rows.end - 1;
    return rows;
}

static void pool_band(const pooling *self, size_t index, size_t column)
{
    const q8_node *node = self->node;
    const q8_vector_kernels *vector = node->isa->vector;
    const int mode = node->args[MODE].word;
    const q8_tensor *weights = node->args[WEIGHTS].tensor;
    const size_t width = self->sequences.width;
    const size_t count = q8_min(BAND, width - column);
    const q8_row_range sequence = q8_sequence_at(&self->sequences, index);
    const q8_row_range rows = pooled_rows(node, sequence, index);

    float *out = q8_address_at(node->outputs[0], index * width + column);
    const float start = mode == MAX && rows.first < rows.end ? -INFINITY : 0;
    for (size_t i = 0; i < count; i++)
        out[i] = start;
    size_t shares = 0;
    for (size_t row = rows.first; row < rows.end; row++) {
        const size_t share = mode == WEIGHTED_MEAN ? row - sequence.first + 1 : 1;
        const float weight = weights ? ((const float *)weights->data)[row] : 1;
        (mode == MAX ? vector->keep_larger : vector->add_scaled)(
            q8_address_at(node->args[INPUT].tensor, row * width + column), count,
            weight * (float)share, out);
        shares += share;
    }
    if (mode == MAX || shares == 0)
        return;
    const float zero = 0;
    const float divisor = mode == MEAN_SQRT_LENGTH ? sqrtf((float)shares) : (float)shares;
    vector->standardize(out, count, (q8_broadcast){&zero, true}, (q8_broadcast){&divisor, true},
                        out);
}

static q8_status pool(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch;
    const pooling *self = context;
    /* Not while planning: a model is checked on examples whose open lengths are all the same. */
    const q8_tensor *skip = self->node->args[SKIP].tensor;
    if (skip && q8_tensor_count(skip) != self->sequences.count)
        return q8_fail(err, Q8_ESHAPE, "skip: has shape %s; expected [%zu], one per sequence",
                       q8_shape_print(&skip->shape).text, self->sequences.count);
    for (size_t tile = begin; tile < end; tile++)
        pool_band(self, tile / self->bands, tile % self->bands * BAND);
    return Q8_OK;
}

static q8_status plan_pool(q8_node *node, q8_error *err)
{
    enum { ROW_NS = 5 };
    pooling self = {.node = node};
    Q8_TRY(q8_plan_sequences(node, node->args[OFFSETS].tensor, SIZE_MAX, &self.sequences, err));
    const size_t rows = self.sequences.rows;
    const size_t width = self.sequences.width;
    const q8_tensor *weights = node->args[WEIGHTS].tensor;
    if (weights && (!q8_shape_is_vector(&weights->shape) || q8_tensor_count(weights) != rows))
        return q8_fail(err, Q8_ESHAPE, "weights: has shape %s; expected [%zu], one per row",
                       q8_shape_print(&weights->shape).text, rows);
    Q8_TRY(q8_plan_output(node, 0, Q8_FLOAT32, &(q8_shape){2, {self.sequences.count, width}}, err));
    self.bands = q8_ceil_div(width, BAND);
    const q8_pass pass = {
        .run = pool,
        Q8_COPY_OF(self),
        .tiles = q8_size_mul(self.sequences.count, self.bands),
        .cost_ns =
            q8_size_mul(q8_size_add(rows, self.sequences.count), ROW_NS + q8_stream_ns(width)),
    };
    return q8_plan_pass(node, &pass, err);
}

enum { BESIDE_INPUT = Q8_ARG_DATA | Q8_ARG_OWN_SHAPE };

static const q8_arg_def pool_args[] = {
    Q8_INPUT_ARG(Q8_ARG_FLOATS, "[tokens, width]."),
    Q8_OFFSETS_ARG,
    {"mode", Q8_ARG_WORD, .words = mode_words, .default_text = "mean",
     .help = "How rows are combined, by the names of sentence-transformers."},
    {"skip", Q8_ARG_INTEGERS, BESIDE_INPUT | Q8_ARG_NOT_NEGATIVE,
     .help = "For each sequence, how many of its first rows are left out."},
    {"weights", Q8_ARG_FLOATS, BESIDE_INPUT,
     .help = "A factor for each row. A mean still divides by the number of rows."},
    {0},
};

const q8_op_def q8_op_pool = {
    .name = "pool",
    .help = "Combines the rows of each sequence into one; a sequence without rows gives zeros.",
    .args = pool_args,
    .outputs = {"output"},
    .plan = plan_pool,
};
