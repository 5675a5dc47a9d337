/* linear and fully_connected, which differ only in their defaults, and linear fused with top_k. */
#include "kernels/op_support/extremes.h"
#include "kernels/op_support/matmul.h"
#include "kernels/op_support/packing.h"
#include "kernels/op_support/ranking.h"
#include "kernels/op_support/rotation.h"
#include "kernels/ops/table.h"

enum {
    INPUT = Q8_PRODUCT_INPUT,
    WEIGHT = Q8_PRODUCT_WEIGHT,
    BIAS = Q8_PRODUCT_BIAS,
    SCALE,
    OUT_TYPE,
    INDICES = OUT_TYPE + 4,
    FLATTEN,
    INPUT_SCALING,
    NUM_HIDDEN,
    NO_BIAS,
    PRECISION,
    K,
};

// clang-format off
#define LINEAR_ARGS(flatten_default, scaling_default)                                            \
    Q8_INPUT_ARG(Q8_ARG_TENSOR,                                                                  \
                 "Rows of K values; floats are quantized unless the precision is float32."),     \
    {.name = "weight", .kind = Q8_ARG_WEIGHT, .flags = Q8_ARG_REQUIRED,                          \
     .help = "[N, K] in int8 or uint8, or floats, which are kept as precision says."},           \
    {.name = "bias", .kind = Q8_ARG_TENSOR,                                                      \
     .help = "N values; plain integers beside an unrotated integer weight are in "               \
             "accumulator units."},                                                              \
    {.name = "scale", .kind = Q8_ARG_FLOATS, .flags = Q8_ARG_SINGLE | Q8_ARG_FINITE,             \
     Q8_DEFAULT_FLOAT(1), .help = "Multiplies the product, before the bias is added."},          \
    Q8_RESULT_ARGS,                                                                              \
    {.name = "indices", .kind = Q8_ARG_INTEGERS,                                                 \
     .help = "Computes only these outputs, in this order."},                                     \
    {.name = "flatten", .kind = Q8_ARG_WORD, .words = q8_flag_words,                             \
     .default_text = (flatten_default),                                                          \
     .help = "Folds all axes after the first into K; otherwise K is the last axis."},            \
    {.name = "input_scaling", .kind = Q8_ARG_WORD, .words = q8_scaling_words,                    \
     .default_text = (scaling_default),                                                          \
     .help = "Whether a float input gets one scale per row, or one in all."},                    \
    {.name = "num_hidden", .kind = Q8_ARG_SIZES, .flags = Q8_ARG_SINGLE | Q8_ARG_NOT_NEGATIVE,   \
     .help = "Must equal N if it is given."},                                                    \
    {.name = "no_bias", .kind = Q8_ARG_WORD, .words = q8_flag_words, .default_text = "false",    \
     .help = "States that there is no bias."},                                                   \
    Q8_PRECISION_ARG
// clang-format on

static const q8_arg_def fully_connected_args[] = {LINEAR_ARGS("true", "tensor"), {0}};
static const q8_arg_def linear_args[] = {LINEAR_ARGS("false", "row"), {0}};
static const q8_arg_def fully_connected_top_k_args[] = {
    LINEAR_ARGS("true", "tensor"), Q8_K_ARG, {0}};
static const q8_arg_def linear_top_k_args[] = {LINEAR_ARGS("false", "row"), Q8_K_ARG, {0}};

static q8_status check_arguments(const q8_arg *args, int row_axes, q8_error *err)
{
    const q8_shape *input = &args[INPUT].tensor->shape;
    const q8_shape *weight = &args[WEIGHT].tensor->shape;
    const q8_tensor *num_hidden = args[NUM_HIDDEN].tensor;
    if (args[NO_BIAS].word && args[BIAS].tensor)
        return q8_fail(err, Q8_EINVAL, "no_bias: is true, but a bias is given");
    if (num_hidden && (size_t)q8_first_int(num_hidden) != weight->dims[0])
        return q8_fail(err, Q8_ESHAPE, "num_hidden: is %d, but weight has %zu rows",
                       q8_first_int(num_hidden), weight->dims[0]);
    const size_t depth = q8_shape_product(input, row_axes, input->rank);
    if (depth != weight->dims[1])
        return q8_fail(err, Q8_ESHAPE,
                       "weight: has %zu columns, but input %s has %zu values per row%s",
                       weight->dims[1], q8_shape_print(input).text, depth,
                       depth == weight->dims[0]
                           ? "; its transpose would fit, so check the model's weight_layout"
                           : "");
    return Q8_OK;
}

/* Plans all that comes before the product, and gives that product's shape. */
static q8_status plan_operands(q8_node *node, q8_matmul **planned, q8_shape *shape, q8_error *err)
{
    const q8_arg *args = node->args;
    size_t width;
    Q8_TRY(q8_input_width(args[INPUT].tensor, &width, err));
    *shape = args[INPUT].tensor->shape;
    const int row_axes = args[FLATTEN].word && shape->rank > 1 ? 1 : shape->rank - 1;
    Q8_TRY(check_arguments(args, row_axes, err));

    q8_matmul *matmul = *planned = q8_alloc_zeroed(node->arena, 1, sizeof *matmul, err);
    Q8_TRY_ALLOC(matmul, err);
    q8_product *product = &matmul->product;
    product->result = q8_result_from(&args[OUT_TYPE]);
    product->scale = args[SCALE].is_given ? args[SCALE].tensor : NULL;
    product->indices = args[INDICES].tensor;
    Q8_TRY(q8_plan_operands(node, product, row_axes, err));
    matmul->rows = q8_shape_product(shape, 0, row_axes);
    shape->rank = row_axes + 1;
    shape->dims[row_axes] = product->n;

    const bool shares_scale = product->input->dtype == Q8_FLOAT32 && product->format->quantizes &&
                              args[INPUT_SCALING].word == Q8_SCALE_TENSOR;
    node->stacking = row_axes > 0 && !shares_scale ? Q8_STACK_ROWS : Q8_STACK_NEVER;
    if (shares_scale && matmul->rows > 1) {
        matmul->max_abs = product->format->rotates ? q8_plan_rotated_max_abs(node, matmul, err)
                                                   : q8_plan_max_abs(node, product->input,
                                                                     Q8_NO_AXIS, Q8_TEMPORARY, err);
        Q8_TRY_ALLOC(matmul->max_abs, err);
    }
    return node->shared_codes && matmul->rows ? q8_plan_shared_codes(node, matmul, err) : Q8_OK;
}

static q8_status write_part(void *context, const q8_matmul_part *part, q8_error *err)
{
    const q8_product *product = part->product;
    const q8_gemm_epilogue epilogue = q8_product_epilogue(product);
    void *out = q8_address_at(context, part->first_row * product->n + part->begin);
    if (!product->format->multiply(product->weight->packed, part->block, &epilogue, part->begin,
                                   part->end, out, product->n, part->gemm_scratch))
        return q8_product_overflow(err);
    return Q8_OK;
}

static q8_status plan_linear(q8_node *node, q8_error *err)
{
    q8_matmul *matmul;
    q8_shape shape;
    Q8_TRY(plan_operands(node, &matmul, &shape, err));
    Q8_TRY(q8_plan_product_output(node, &matmul->product, &shape, shape.rank - 1, err));
    matmul->consume = write_part;
    matmul->context = node->outputs[0];
    return q8_plan_matmul(node, matmul, err);
}

enum {
    SCORED_COLUMNS = 512,  /* at a time, so that the scores stay in cache */
    SHORTEST_PIECE = 2048, /* with these two, the heaps cost little time... */
    COLUMNS_PER_RANK = 16, /* ...and at most an eighth of the memory of the scores */
};

static q8_status rank_part(void *context, const q8_matmul_part *part, q8_error *err)
{
    (void)err;
    const q8_ranking *ranking = context;
    const q8_gemm_epilogue epilogue = q8_product_epilogue(part->product);
    float *scores = part->scratch;
    for (size_t row = 0; row < part->rows; row++)
        q8_ranking_clear(ranking, part->first_row + row, part->begin, part->end);
    for (size_t column = part->begin; column < part->end; column += SCORED_COLUMNS) {
        const size_t count = q8_min(SCORED_COLUMNS, part->end - column);
        part->product->format->multiply(part->product->weight->packed, part->block, &epilogue,
                                        column, column + count, scores, count, part->gemm_scratch);
        for (size_t row = 0; row < part->rows; row++)
            q8_ranking_offer(q8_ranking_heap(ranking, part->first_row + row, part->begin),
                             ranking->k, scores + row * count, count, column);
    }
    return Q8_OK;
}

static q8_status plan_linear_top_k(q8_node *node, q8_error *err)
{
    const q8_result result = q8_result_from(&node->args[OUT_TYPE]);
    if (result.dtype != Q8_FLOAT32 || result.scale || result.has_zero_point)
        return q8_fail(err, Q8_EINVAL,
                       "out_type: top_k ranks float32 scores, with no out_scale or out_zero_point");
    q8_matmul *matmul;
    q8_shape shape;
    Q8_TRY(plan_operands(node, &matmul, &shape, err));
    q8_ranking *ranking = q8_plan_ranking(node, &shape, node->args[K].tensor, err);
    Q8_TRY_ALLOC(ranking, err);
    if (ranking->k == 0)
        return Q8_OK;
    ranking->piece_length = q8_round_up(ranking->k * COLUMNS_PER_RANK, SHORTEST_PIECE);
    matmul->range_columns = ranking->piece_length;
    matmul->consume = rank_part;
    matmul->context = ranking;
    matmul->scratch_bytes_per_row = SCORED_COLUMNS * sizeof(float);
    Q8_TRY(q8_plan_matmul(node, matmul, err));
    return q8_plan_merge(node, ranking, err);
}

/* The top_k of a layer's float32 result, which is never held whole. */
#define WITH_RANKING(word, arguments)                                          \
    &(const q8_op_def)                                                         \
    {                                                                          \
        .name = (word), .args = (arguments), .outputs = {"values", "indices"}, \
        .plan = plan_linear_top_k                                              \
    }

const q8_op_def q8_op_fully_connected = {
    .name = "fully_connected",
    .help = "The input times the transposed weight, with MXNet's defaults. It sums 8-bit codes "
            "exactly, unless its precision is float32.",
    .args = fully_connected_args,
    .outputs = {"output"},
    .role = Q8_ROLE_LAYER,
    .with_ranking = WITH_RANKING("fully_connected_top_k", fully_connected_top_k_args),
    .plan = plan_linear,
};

const q8_op_def q8_op_linear = {
    .name = "linear",
    .help = "The input times the transposed weight, along the last axis. It sums 8-bit codes "
            "exactly, with one scale per float row, unless its precision is float32.",
    .args = linear_args,
    .outputs = {"output"},
    .role = Q8_ROLE_LAYER,
    .with_ranking = WITH_RANKING("linear_top_k", linear_top_k_args),
    .plan = plan_linear,
};
