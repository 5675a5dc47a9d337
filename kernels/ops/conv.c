/*
 * Grouped convolution on the GEMM. A tile gathers the patches of a block of output positions, for
 * one group of one batch item, and multiplies them by a range of that group's output channels.
 */
#include "kernels/op_support/extremes.h"
#include "kernels/op_support/patches.h"
#include "kernels/op_support/product.h"
#include "kernels/op_support/transpose.h"
#include "kernels/ops/table.h"

enum {
    INPUT = Q8_PRODUCT_INPUT,
    WEIGHT = Q8_PRODUCT_WEIGHT,
    BIAS = Q8_PRODUCT_BIAS,
    GROUPS,
    STRIDE,
    PADDING,
    DILATION,
    OUT_TYPE,
};

enum { LEADING_AXES = 2 }; /* the batch and the channels */

/* The parts of a tile's scratch. */
enum { GEMM_SCRATCH, PACKED_BLOCK, OFFSETS, PATCHES, RESULTS, ROW_SCALES, SCRATCH_PARTS };

typedef struct {
    const q8_node *node;
    q8_product product;
    q8_conv_geometry geometry;
    const q8_tensor *max_abs; /* of each batch item, or NULL for integers */
    size_t groups, group_outputs;
    size_t block_rows, blocks, range_columns, ranges;
    size_t scratch_at[SCRATCH_PARTS + 1];
} convolution;

typedef struct {
    size_t item, group;
    size_t first_position, positions;
    size_t begin, end; /* output channels */
    bool is_first;     /* of its batch item, and so the one that reports on it */
} conv_tile;

static conv_tile tile_at(const convolution *conv, size_t index)
{
    const size_t first_column = index % conv->ranges * conv->range_columns;
    const size_t block = index / conv->ranges % conv->blocks;
    const size_t image = index / conv->ranges / conv->blocks;
    conv_tile tile = {
        .item = image / conv->groups,
        .group = image % conv->groups,
        .first_position = block * conv->block_rows,
    };
    tile.positions = q8_min(conv->block_rows, conv->geometry.positions - tile.first_position);
    tile.begin = tile.group * conv->group_outputs + first_column;
    tile.end = tile.begin + q8_min(conv->range_columns, conv->group_outputs - first_column);
    tile.is_first = tile.begin == 0 && block == 0;
    return tile;
}

static void pack_patches(const convolution *conv, const conv_tile *tile, void *const *scratch)
{
    const q8_product *product = &conv->product;
    const q8_gemm_input input = {
        .dtype = product->input->dtype,
        .data = scratch[PATCHES],
        .rows = tile->positions,
        .qparams = q8_product_row_qparams(product, tile->item, 1),
        .max_abs = conv->max_abs ? q8_address_at(conv->max_abs, tile->item) : NULL,
    };
    const size_t channel =
        tile->item * product->input->shape.dims[1] + tile->group * conv->geometry.channels;
    const q8_conv_image image = {input.dtype,
                                 q8_address_at(product->input, channel * conv->geometry.plane),
                                 q8_zero_point_at(&input.qparams, 0)};
    q8_gather_patches(&conv->geometry, &image, tile->first_position, tile->positions,
                      scratch[OFFSETS], scratch[PATCHES]);
    const size_t nonfinite =
        q8_gemm_pack_input(product->weight->packed, &input, tile->end - tile->begin,
                           scratch[PACKED_BLOCK], scratch[ROW_SCALES]);
    if (tile->is_first && nonfinite && conv->node->nonfinite_rows)
        atomic_fetch_add(conv->node->nonfinite_rows, 1);
    if (tile->is_first && product->input_scale)
        memcpy(q8_address_at(product->input_scale, tile->item), scratch[ROW_SCALES], sizeof(float));
}

static q8_status convolve(void *context, size_t begin, size_t end, void *memory, q8_error *err)
{
    const convolution *conv = context;
    const q8_product *product = &conv->product;
    const q8_gemm_epilogue epilogue = q8_product_epilogue(product);
    const size_t positions = conv->geometry.positions;
    void *scratch[SCRATCH_PARTS];
    for (int part = 0; part < SCRATCH_PARTS; part++)
        scratch[part] = (char *)memory + conv->scratch_at[part];

    for (size_t index = begin; index < end; index++) {
        const conv_tile tile = tile_at(conv, index);
        const size_t columns = tile.end - tile.begin;
        if (index == begin || index % conv->ranges == 0)
            pack_patches(conv, &tile, scratch);
        if (!q8_gemm_multiply(product->weight->packed, scratch[PACKED_BLOCK], &epilogue, tile.begin,
                              tile.end, scratch[RESULTS], columns, scratch[GEMM_SCRATCH]))
            return q8_product_overflow(err);
        const size_t first =
            (tile.item * product->n + tile.begin) * positions + tile.first_position;
        q8_transpose(epilogue.dtype, tile.positions, columns, scratch[RESULTS], columns,
                     q8_address_at(conv->node->outputs[0], first), positions);
    }
    return Q8_OK;
}

/* Gathering, packing and transposing included. */
static size_t tile_ns(const convolution *conv, size_t rows, size_t columns)
{
    enum { ROW_NS = 30, TILE_NS = 100 };
    const size_t row_ns = q8_size_add(q8_size_add(conv->product.k, columns), ROW_NS);
    return q8_size_add(q8_size_add(q8_product_ns(&conv->product, rows, columns), TILE_NS),
                       q8_size_mul(rows, row_ns));
}

/* Fewer positions cost less than fewer channels do, since those need their patches again. */
static void choose_tiles(const q8_isa *isa, convolution *conv)
{
    enum { FEWEST_COLUMNS = 16 };
    const size_t fewest_rows = conv->product.tuning.fewest_rows;
    const size_t positions = conv->geometry.positions;
    size_t rows =
        q8_min(q8_gemm_blocking_for(isa, positions, conv->product.k).block_rows, positions);
    size_t columns = q8_max(conv->group_outputs, 1);
    while (rows > fewest_rows && tile_ns(conv, rows, columns) > Q8_TILE_NS)
        rows = q8_round_up(rows / 2, fewest_rows);
    while (columns > FEWEST_COLUMNS && q8_product_ns(&conv->product, rows, columns) > Q8_TILE_NS)
        columns = q8_round_up(columns / 2, FEWEST_COLUMNS);
    const q8_gemm_blocking blocking = q8_gemm_blocking_for(isa, rows, conv->product.k);
    conv->block_rows = rows = q8_min(rows, blocking.block_rows);
    conv->blocks = q8_ceil_div(positions, rows);
    conv->range_columns = columns;
    conv->ranges = q8_max(q8_ceil_div(conv->group_outputs, columns), 1);

    const size_t bytes[SCRATCH_PARTS] = {
        [GEMM_SCRATCH] = blocking.scratch_bytes,
        [PACKED_BLOCK] = blocking.block_bytes,
        [OFFSETS] = conv->product.k ? q8_size_mul(conv->geometry.taps, sizeof(size_t)) : 0,
        [PATCHES] = q8_size_mul(conv->product.k, rows * q8_dtype_size(conv->product.input->dtype)),
        [RESULTS] = q8_size_mul(columns, rows * sizeof(float)),
        [ROW_SCALES] = rows * sizeof(float),
    };
    for (int part = 0; part < SCRATCH_PARTS; part++)
        conv->scratch_at[part + 1] =
            q8_size_add(conv->scratch_at[part], q8_round_up(bytes[part], Q8_ALIGNMENT));
}

static q8_status plan_tiles(q8_node *node, convolution *conv, q8_error *err)
{
    /* With no output channels only the scales are left to write, and one group does that. */
    if (conv->product.n == 0)
        conv->groups = 1;
    conv->group_outputs = conv->product.n / conv->groups;
    choose_tiles(node->isa, conv);
    const size_t images = q8_size_mul(node->outputs[0]->shape.dims[0], conv->groups);
    const size_t tiles = q8_size_mul(images, q8_size_mul(conv->blocks, conv->ranges));
    const q8_pass pass = {
        .run = convolve,
        .context = conv,
        .tiles = tiles,
        .cost_ns = q8_size_mul(tiles, tile_ns(conv, conv->block_rows, conv->range_columns)),
        .scratch_bytes = conv->scratch_at[SCRATCH_PARTS],
    };
    const size_t depth = q8_max(conv->product.k, 1);
    node->work =
        q8_size_add(node->work, q8_size_mul(q8_shape_extent(&node->outputs[0]->shape), depth));
    return q8_plan_pass(node, &pass, err);
}

static q8_status check_shapes(const q8_node *node, size_t groups, q8_error *err)
{
    const q8_shape *input = &node->args[INPUT].tensor->shape;
    const q8_shape *weight = &node->args[WEIGHT].tensor->shape;
    const int axes = weight->rank - LEADING_AXES;
    if (axes < 1 || axes > Q8_CONV_AXES)
        return q8_fail(err, Q8_ESHAPE,
                       "weight: has shape %s; expected [outputs, channels / groups] and 1 to 3 "
                       "axes of the kernel",
                       q8_shape_print(weight).text);
    for (int i = STRIDE; i <= DILATION; i++) {
        const size_t count = q8_tensor_count(node->args[i].tensor);
        if (count != 1 && count != (size_t)axes)
            return q8_fail(err, Q8_EINVAL,
                           "%s: has %zu values; expected one, or one for each of %d axes",
                           node->op->args[i].name, count, axes);
    }
    if (weight->dims[0] % groups != 0)
        return q8_fail(err, Q8_ESHAPE, "groups: %zu does not divide the %zu outputs of weight",
                       groups, weight->dims[0]);
    const size_t channels = q8_size_mul(weight->dims[1], groups);
    if (input->rank != weight->rank || input->dims[1] != channels)
        return q8_fail(err, Q8_ESHAPE,
                       "input: has shape %s, but weight %s with groups %zu needs %d axes, with %zu "
                       "channels on axis 1",
                       q8_shape_print(input).text, q8_shape_print(weight).text, groups,
                       weight->rank, channels);
    return Q8_OK;
}

/* It has one value, or one for each axis. */
static size_t setting(const q8_arg *arg, int axis)
{
    return (
        size_t)((const int32_t *)arg->tensor->data)[(size_t)axis % q8_tensor_count(arg->tensor)];
}

static q8_status plan_geometry(const q8_node *node, q8_conv_geometry *geometry, q8_shape *out,
                               q8_error *err)
{
    const q8_shape *input = &node->args[INPUT].tensor->shape;
    const q8_shape *weight = &node->args[WEIGHT].tensor->shape;
    const int axes = input->rank - LEADING_AXES;
    *out = (q8_shape){input->rank, {input->dims[0], weight->dims[0]}};
    for (int i = 0; i < Q8_CONV_AXES; i++)
        geometry->axes[i] = (q8_conv_axis){.in = 1, .taps = 1, .out = 1};
    for (int i = 0; i < axes; i++) {
        q8_conv_axis axis = {
            .in = input->dims[LEADING_AXES + i],
            .taps = weight->dims[LEADING_AXES + i],
            .stride = setting(&node->args[STRIDE], i),
            .padding = setting(&node->args[PADDING], i),
            .dilation = setting(&node->args[DILATION], i),
        };
        const size_t span = q8_size_add(q8_size_mul(q8_max(axis.taps, 1) - 1, axis.dilation), 1);
        const size_t padded = q8_size_add(axis.in, 2 * axis.padding);
        if (axis.taps == 0)
            return q8_fail(err, Q8_ESHAPE, "weight: has shape %s; a kernel cannot be empty",
                           q8_shape_print(weight).text);
        if (padded < span)
            return q8_fail(
                err, Q8_ESHAPE,
                "input: axis %d of %s has length %zu with padding, but the kernel spans %zu",
                LEADING_AXES + i, q8_shape_print(input).text, padded, span);
        out->dims[LEADING_AXES + i] = axis.out = (padded - span) / axis.stride + 1;
        geometry->axes[Q8_CONV_AXES - axes + i] = axis;
    }
    geometry->channels = weight->dims[1];
    geometry->plane = q8_shape_product(input, LEADING_AXES, input->rank);
    geometry->taps = q8_shape_product(weight, LEADING_AXES, weight->rank);
    geometry->positions = q8_shape_product(out, LEADING_AXES, out->rank);
    return Q8_OK;
}

static q8_status plan_conv(q8_node *node, q8_error *err)
{
    convolution *conv = q8_alloc_zeroed(node->arena, 1, sizeof *conv, err);
    Q8_TRY_ALLOC(conv, err);
    conv->node = node;
    conv->groups = (size_t)q8_first_int(node->args[GROUPS].tensor);
    conv->product.result = q8_result_from(&node->args[OUT_TYPE]);
    node->stacking = Q8_STACK_ROWS;
    q8_shape shape;
    Q8_TRY(check_shapes(node, conv->groups, err));
    Q8_TRY(plan_geometry(node, &conv->geometry, &shape, err));
    Q8_TRY(q8_plan_operands(node, &conv->product, 1, err));
    Q8_TRY(q8_plan_product_output(node, &conv->product, &shape, 1, err));
    if (conv->product.input->dtype == Q8_FLOAT32) {
        conv->max_abs = q8_plan_max_abs(node, conv->product.input, 0, Q8_TEMPORARY, err);
        Q8_TRY_ALLOC(conv->max_abs, err);
    }
    return plan_tiles(node, conv, err);
}

static const q8_arg_def conv_args[] = {
    Q8_INPUT_ARG(Q8_ARG_TENSOR, "[B, C, ...]; floats get one scale per batch item."),
    {"weight", Q8_ARG_FILTER, Q8_ARG_REQUIRED,
     .help = "[Co, C / groups, ...] in int8 or uint8, or floats, which get one scale per output."},
    {"bias", Q8_ARG_TENSOR,
     .help = "Co values; plain integers beside an integer weight are in accumulator units."},
    {"groups", Q8_ARG_SIZES, Q8_ARG_SINGLE | Q8_ARG_POSITIVE, Q8_DEFAULT_INT(1),
     .help = "The number of separate groups that the channels form."},
    {"stride", Q8_ARG_SIZES, Q8_ARG_POSITIVE, Q8_DEFAULT_INT(1),
     .help = "The step between outputs: one value, or one per axis."},
    {"padding", Q8_ARG_SIZES, Q8_ARG_NOT_NEGATIVE, Q8_DEFAULT_INT(0),
     .help = "Real zeros added at both ends: one count, or one per axis."},
    {"dilation", Q8_ARG_SIZES, Q8_ARG_POSITIVE, Q8_DEFAULT_INT(1),
     .help = "The step between the kernel's taps: one value, or one per axis."},
    Q8_RESULT_ARGS,
    {0},
};

const q8_op_def q8_op_conv = {
    .name = "conv",
    .help = "Grouped convolution over 1 to 3 axes, in exact 8-bit integer arithmetic.",
    .args = conv_args,
    .outputs = {"output"},
    .plan = plan_conv,
};
