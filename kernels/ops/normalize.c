/* Normalizations along the last axis. */
#include <math.h>

#include "kernels/op_support/plan.h"
#include "kernels/ops/table.h"

enum { INPUT, WEIGHT, BIAS, EPSILON, RESIDUAL };
enum { MEAN = 1, STD };
enum { COLUMNS = Q8_ARG_PER_COLUMN | Q8_ARG_FINITE };

/*
 * The order of a row's float64 sums is part of the result: a kernel sums each piece, and the pieces
 * are added in order. A row of one piece is done in one go; for a longer one, each sum is a pass
 * over pieces.
 */
enum { PIECE = 1 << 16 };

typedef struct {
    const q8_node *node;
    const q8_vector_kernels *vector;
    bool is_centered; /* layer_norm, as against l2_normalize */
    size_t width, pieces;
    double *sums, *squares; /* of each piece, if a row has several */
} normalization;

/** One piece of a long row, or a group of short rows. */
typedef struct {
    size_t row, rows, column, length;
    const float *values;
} piece;

/** Covers as many of the tiles from `tile` to `end` as a kernel takes at once. */
static piece piece_at(const normalization *self, size_t tile, size_t end)
{
    const size_t row = tile / self->pieces;
    const size_t rows = self->pieces == 1 ? q8_min(Q8_ROW_GROUP, end - tile) : 1;
    const size_t column = tile % self->pieces * PIECE;
    return (piece){row, rows, column, q8_min(PIECE, self->width - column),
                   q8_address_at(self->node->args[INPUT].tensor, row * self->width + column)};
}

static double add_in_order(const double *terms, size_t count)
{
    double total = 0;
    for (size_t i = 0; i < count; i++)
        total += terms[i];
    return total;
}

/** Leaves `means` at 0 if the rows are not centered. */
static void find_means(const normalization *self, const piece *part, double *means)
{
    if (!self->is_centered)
        return;
    if (self->pieces == 1)
        self->vector->total(part->values, part->rows, part->length, means);
    else
        means[0] = add_in_order(self->sums + part->row * self->pieces, self->pieces);
    for (size_t r = 0; r < part->rows; r++)
        means[r] /= (double)self->width;
}

static double factor_for(const normalization *self, double squares)
{
    if (!self->is_centered)
        return squares == 0 ? 0 : 1 / sqrt(squares);
    return 1 /
           sqrt(squares / (double)self->width + q8_first_float(self->node->args[EPSILON].tensor));
}

static void find_factors(const normalization *self, const piece *part, const double *means,
                         double *factors)
{
    double squares[Q8_ROW_GROUP] = {0};
    if (self->pieces == 1)
        self->vector->total_squares(part->values, part->rows, part->length, means, squares);
    else
        squares[0] = add_in_order(self->squares + part->row * self->pieces, self->pieces);
    for (size_t r = 0; r < part->rows; r++)
        factors[r] = factor_for(self, squares[r]);
}

static q8_status sum_pieces(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch, (void)err;
    const normalization *self = context;
    for (size_t tile = begin; tile < end; tile++) {
        const piece part = piece_at(self, tile, end);
        self->vector->total(part.values, 1, part.length, &self->sums[tile]);
    }
    return Q8_OK;
}

static q8_status square_pieces(void *context, size_t begin, size_t end, void *scratch,
                               q8_error *err)
{
    (void)scratch, (void)err;
    const normalization *self = context;
    for (size_t tile = begin; tile < end; tile++) {
        const piece part = piece_at(self, tile, end);
        double means[Q8_ROW_GROUP] = {0};
        find_means(self, &part, means);
        self->vector->total_squares(part.values, 1, part.length, means, &self->squares[tile]);
    }
    return Q8_OK;
}

static const float *columns_from(const q8_arg *arg, size_t column)
{
    return arg->tensor ? q8_address_at(arg->tensor, column) : NULL;
}

static q8_status normalize(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch, (void)err;
    const normalization *self = context;
    const q8_node *node = self->node;
    for (size_t tile = begin; tile < end;) {
        const piece part = piece_at(self, tile, end);
        q8_row_scaling scaling = {.weight = columns_from(&node->args[WEIGHT], part.column),
                                  .bias = columns_from(&node->args[BIAS], part.column)};
        find_means(self, &part, scaling.means);
        find_factors(self, &part, scaling.means, scaling.factors);
        float *out = q8_address_at(node->outputs[0], part.row * self->width + part.column);
        self->vector->normalize(part.values, part.rows, part.length, &scaling, out);
        tile += part.rows;
    }
    return Q8_OK;
}

/* Plans the output, once the arguments after the input have `width` values, or one if allowed. */
static q8_status plan_rows(q8_node *node, bool allows_single, size_t *width, q8_error *err)
{
    const q8_tensor *input = node->args[INPUT].tensor;
    Q8_TRY(q8_input_width(input, width, err));
    for (int i = WEIGHT; i <= BIAS; i++) {
        const q8_tensor *values = node->args[i].tensor;
        if (!values || (allows_single && q8_tensor_count(values) == 1))
            continue;
        if (!q8_shape_is_vector(&values->shape) || q8_tensor_count(values) != *width)
            return q8_fail(err, Q8_ESHAPE, "%s: has shape %s, but input %s has %zu values per row",
                           node->op->args[i].name, q8_shape_print(&values->shape).text,
                           q8_shape_print(&input->shape).text, *width);
    }
    node->stacking = input->shape.rank > 1 ? Q8_STACK_ROWS : Q8_STACK_NEVER;
    return q8_plan_output(node, 0, Q8_FLOAT32, &input->shape, err);
}

static q8_status plan_piece_sums(q8_node *node, q8_pass pass, q8_tiles_fn *run, double **sums,
                                 q8_error *err)
{
    pass.run = run;
    Q8_TRY(q8_plan_buffer(node, sums, q8_size_mul(pass.tiles, sizeof **sums), Q8_TEMPORARY, err));
    return q8_plan_pass(node, &pass, err);
}

static q8_status plan_normalization(q8_node *node, q8_error *err)
{
    enum { PIECE_NS = 40 };
    normalization *self = q8_alloc(node->arena, sizeof *self, err);
    Q8_TRY_ALLOC(self, err);
    *self = (normalization){
        .node = node, .vector = node->isa->vector, .is_centered = node->op == &q8_op_layer_norm};
    Q8_TRY(plan_rows(node, false, &self->width, err));
    const q8_shape *shape = &node->outputs[0]->shape;
    self->pieces = q8_ceil_div(self->width, PIECE);
    const size_t tiles = q8_size_mul(q8_shape_product(shape, 0, shape->rank - 1), self->pieces);
    const q8_pass pass = {.run = normalize,
                          .context = self,
                          .tiles = tiles,
                          .cost_ns =
                              q8_size_add(q8_shape_count(shape), q8_size_mul(tiles, PIECE_NS))};
    if (self->pieces > 1 && self->is_centered)
        Q8_TRY(plan_piece_sums(node, pass, sum_pieces, &self->sums, err));
    if (self->pieces > 1)
        Q8_TRY(plan_piece_sums(node, pass, square_pieces, &self->squares, err));
    return q8_plan_pass(node, &pass, err);
}

static q8_status normalize_sums(void *context, size_t begin, size_t end, void *scratch,
                                q8_error *err)
{
    (void)scratch, (void)err;
    const q8_node *node = context;
    const q8_shape *shape = &node->outputs[0]->shape;
    const size_t width = shape->dims[shape->rank - 1];
    node->isa->vector->normalize_sum(&(q8_residual_norm){
        .in = q8_address_at(node->args[INPUT].tensor, begin * width),
        .residual = q8_address_at(node->args[RESIDUAL].tensor, begin * width),
        .rows = end - begin,
        .width = width,
        .weight = columns_from(&node->args[WEIGHT], 0),
        .bias = columns_from(&node->args[BIAS], 0),
        .epsilon = q8_first_float(node->args[EPSILON].tensor),
        .out = q8_address_at(node->outputs[0], begin * width),
    });
    return Q8_OK;
}

static q8_status plan_layer_norm(q8_node *node, q8_error *err)
{
    enum { ROW_NS = 20 };
    const q8_tensor *input = node->args[INPUT].tensor;
    const q8_tensor *residual = node->args[RESIDUAL].tensor;
    if (!residual)
        return plan_normalization(node, err);
    if (!q8_shape_equal(&residual->shape, &input->shape))
        return q8_fail(err, Q8_ESHAPE, "residual: has shape %s, but input has %s",
                       q8_shape_print(&residual->shape).text, q8_shape_print(&input->shape).text);
    size_t width;
    Q8_TRY(plan_rows(node, false, &width, err));
    if (input->data || residual->data) /* a constant has the rows of one call */
        node->stacking = Q8_STACK_NEVER;
    const size_t rows = width ? q8_tensor_count(input) / width : 0;
    const q8_pass pass = {.run = normalize_sums,
                          .context = node,
                          .tiles = rows,
                          .cost_ns = q8_size_mul(rows, ROW_NS + q8_stream_ns(width))};
    return q8_plan_pass(node, &pass, err);
}

static const q8_arg_def l2_normalize_args[] = {
    Q8_INPUT_ARG(Q8_ARG_FLOATS, "Rows along the last axis."),
    {0},
};

const q8_op_def q8_op_l2_normalize = {
    .name = "l2_normalize",
    .help = "Scales each row to a length of 1; a zero row stays zero.",
    .args = l2_normalize_args,
    .outputs = {"output"},
    .keeps_shape = true,
    .plan = plan_normalization,
};

static const q8_arg_def layer_norm_args[] = {
    Q8_INPUT_ARG(Q8_ARG_FLOATS, "Rows along the last axis."),
    {"weight", Q8_ARG_FLOATS, COLUMNS, .help = "A factor for each column."},
    {"bias", Q8_ARG_FLOATS, Q8_ARG_PER_COLUMN, .help = "An offset for each column."},
    {"epsilon", Q8_ARG_FLOATS, Q8_ARG_SINGLE | Q8_ARG_FINITE | Q8_ARG_NOT_NEGATIVE,
     Q8_DEFAULT_FLOAT(1e-5), .help = "Added to the variance."},
    {"residual", Q8_ARG_FLOATS, Q8_ARG_DATA,
     .help = "Of the input's shape, and added to it first. All arithmetic is then float32."},
    {0},
};

const q8_op_def q8_op_layer_norm = {
    .name = "layer_norm",
    .help = "(x - mean) / sqrt(variance + epsilon) * weight + bias, with each row's own mean and "
            "variance.",
    .args = layer_norm_args,
    .outputs = {"output"},
    .keeps_shape = true,
    .plan = plan_layer_norm,
};

static q8_broadcast broadcast_of(const q8_tensor *tensor)
{
    return (q8_broadcast){tensor->data, q8_tensor_count(tensor) == 1};
}

static q8_broadcast from_column(q8_broadcast operand, size_t column)
{
    return (q8_broadcast){operand.values + (operand.is_single ? 0 : column), operand.is_single};
}

static q8_status standardize(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch, (void)err;
    const q8_node *node = context;
    const q8_tensor *input = node->args[INPUT].tensor;
    const size_t width = input->shape.dims[input->shape.rank - 1];
    const q8_broadcast mean = broadcast_of(node->args[MEAN].tensor);
    const q8_broadcast std = broadcast_of(node->args[STD].tensor);
    const float *in = input->data;
    float *out = node->outputs[0]->data;
    for (size_t at = begin, stop; at < end; at = stop) {
        stop = q8_row_end(at, end, width);
        const size_t column = at % width;
        node->isa->vector->standardize(in + at, stop - at, from_column(mean, column),
                                       from_column(std, column), out + at);
    }
    return Q8_OK;
}

static q8_status plan_standardize(q8_node *node, q8_error *err)
{
    size_t width;
    Q8_TRY(plan_rows(node, true, &width, err));
    return q8_plan_elementwise(node, standardize, q8_tensor_count(node->outputs[0]), err);
}

static const q8_arg_def standardize_args[] = {
    Q8_INPUT_ARG(Q8_ARG_FLOATS, "Features along the last axis."),
    {"mean", Q8_ARG_FLOATS, COLUMNS, Q8_DEFAULT_FLOAT(0), .help = "One value, or one per feature."},
    {"std", Q8_ARG_FLOATS, COLUMNS | Q8_ARG_POSITIVE, Q8_DEFAULT_FLOAT(1), .help = "Likewise."},
    {0},
};

const q8_op_def q8_op_standardize = {
    .name = "standardize",
    .help = "(x - mean) / std. A layer gives a whole row one scale, so features in different units "
            "need this first.",
    .args = standardize_args,
    .outputs = {"output"},
    .keeps_shape = true,
    .role = Q8_ROLE_ODD,
    .plan = plan_standardize,
};
