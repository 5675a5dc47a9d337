/* Packing as operators of its own, so that a stored model does it once. */
#include "kernels/op_support/packing.h"
#include "kernels/ops/table.h"

enum { WEIGHT, SCALING };

static const q8_arg_def pack_args[] = {
    {.name = "weight",
     .kind = Q8_ARG_TENSOR,
     .flags = Q8_ARG_REQUIRED | Q8_ARG_AS_IT_IS,
     .help = "What to pack."},
    {.name = "scaling",
     .kind = Q8_ARG_WORD,
     .words = q8_scaling_words,
     .default_text = "row",
     .help = "Whether floats get one scale per output, or one in all."},
    Q8_PRECISION_ARG,
    {0},
};

static q8_status plan_pack(q8_node *node, q8_error *err)
{
    const q8_arg_kind kind = node->op == &q8_op_pack_filter ? Q8_ARG_FILTER : Q8_ARG_WEIGHT;
    return q8_plan_packing(node, kind, node->args[WEIGHT].tensor,
                           (q8_scaling)node->args[SCALING].word, 0, &node->outputs[0], err);
}

const q8_op_def q8_op_pack_weight = {
    .name = "pack_weight",
    .help = "Packs a weight for linear.",
    .args = pack_args,
    .outputs = {"output"},
    .plan = plan_pack,
};

const q8_op_def q8_op_pack_filter = {
    .name = "pack_filter",
    .help = "Packs a weight for conv.",
    .args = pack_args,
    .outputs = {"output"},
    .plan = plan_pack,
};
