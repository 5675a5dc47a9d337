/* Rows of a table, as floats. The table is a packed weight, which a layer may use as well. */
#include "kernels/gemm/gemm.h"
#include "kernels/op_support/convert.h"
#include "kernels/op_support/packing.h"
#include "kernels/ops/table.h"

enum { INPUT, WEIGHT };

static q8_status look_up(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)err;
    const q8_node *node = context;
    const int32_t *ids = node->args[INPUT].tensor->data;
    const q8_tensor *table = node->args[WEIGHT].tensor;
    const size_t width = table->shape.dims[1];
    for (size_t i = begin; i < end; i++) {
        const size_t id = (size_t)ids[i];
        float *out = q8_address_at(node->outputs[0], i * width);
        if (i > begin && ids[i] == ids[i - 1]) { /* as token types nearly always are */
            memcpy(out, out - width, width * sizeof *out);
        } else if (table->dtype == Q8_FLOAT32) {
            q8_unpack_rows(table->packed, id, 1, out);
        } else {
            q8_unpack_rows(table->packed, id, 1, scratch);
            node->isa->vector->dequantize(scratch, width, q8_scale_at(&table->qparams, id),
                                          q8_zero_point_at(&table->qparams, id), table->dtype, out);
        }
    }
    return Q8_OK;
}

static q8_status plan_embedding(q8_node *node, q8_error *err)
{
    enum { ROW_NS = 30 };
    const q8_tensor *ids = node->args[INPUT].tensor;
    const q8_tensor *table = node->args[WEIGHT].tensor;
    const size_t width = table->shape.dims[1];
    Q8_TRY(q8_tensor_check_unrotated(table, "weight", err));
    if (ids->shape.rank == Q8_MAX_RANK)
        return q8_fail(err, Q8_ESHAPE, "input: has %d axes, which leaves none for the rows",
                       Q8_MAX_RANK);
    Q8_TRY(q8_check_rows(node, "input", ids, table->shape.dims[0], err));
    q8_shape shape = ids->shape;
    shape.dims[shape.rank++] = width;
    Q8_TRY(q8_plan_output(node, 0, Q8_FLOAT32, &shape, err));
    node->stacking = Q8_STACK_ROWS;
    const size_t count = width ? q8_tensor_count(ids) : 0;
    const q8_pass pass = {.run = look_up,
                          .context = node,
                          .tiles = count,
                          .cost_ns = q8_size_mul(count, q8_size_add(width, ROW_NS)),
                          .scratch_bytes = width};
    return q8_plan_pass(node, &pass, err);
}

static const q8_arg_def embedding_args[] = {
    {"input", Q8_ARG_INTEGERS, Q8_ARG_REQUIRED | Q8_ARG_DATA | Q8_ARG_OWN_SHAPE,
     .help = "Row numbers, in any shape."},
    {"weight", Q8_ARG_WEIGHT, Q8_ARG_REQUIRED, .help = "The table, [rows, width]."},
    Q8_TABLE_PRECISION_ARG,
    {0},
};

const q8_op_def q8_op_embedding = {
    .name = "embedding",
    .help = "Replaces each number by that row of a table, as float32.",
    .args = embedding_args,
    .outputs = {"output"},
    .plan = plan_embedding,
};
