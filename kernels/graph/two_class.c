/* Turns a logistic regression's one score into one for each class. */
#include <string.h>

#include "kernels/gemm/gemm.h"
#include "kernels/graph/prepare.h"

/* Binds the operand to a copy of its constant that has a row of real zeros in front. */
static q8_status prepend_zeros(q8_graph *graph, q8_operand *operand, q8_shape shape, q8_error *err)
{
    const q8_slot slot = graph->slots[operand->slots[0]];
    const size_t bytes = q8_tensor_bytes(slot.tensor);
    q8_tensor *doubled = q8_copy(graph->arena, slot.tensor, sizeof *doubled, err);
    char *data = q8_alloc(graph->arena, q8_mul(2, bytes), err);
    if (!doubled || !data)
        return q8_failure(err);
    const int32_t zero = q8_zero_point_at(&doubled->qparams, 0);
    if (doubled->dtype == Q8_INT32) {
        for (size_t i = 0; i < bytes; i += sizeof zero)
            memcpy(data + i, &zero, sizeof zero);
    } else {
        memset(data, zero, bytes);
    }
    if (doubled->packed)
        q8_unpack_rows(doubled->packed, 0, 1, data + bytes);
    else
        memcpy(data + bytes, doubled->data, bytes);
    doubled->packed = NULL;
    doubled->data = data;
    doubled->shape = shape;
    return q8_graph_bind_constant(graph, operand, slot.name, slot.naming, doubled, err);
}

q8_status q8_graph_add_negative_class(q8_graph *graph, q8_error *err)
{
    q8_step *layer = q8_graph_last_layer(graph);
    if (!layer || q8_step_operand(layer, "indices")->is_given)
        return Q8_OK;
    const size_t bias_slot = q8_step_slot(layer, "bias");
    const q8_tensor *weight = graph->slots[q8_step_slot(layer, "weight")].tensor;
    const q8_tensor *bias = bias_slot == Q8_NONE ? NULL : graph->slots[bias_slot].tensor;
    if (!weight || weight->shape.rank == 0 ||
        q8_shape_product(&weight->shape, 0, weight->shape.rank - 1) != 1 ||
        (bias_slot != Q8_NONE && (!bias || q8_tensor_count(bias) != 1)))
        return Q8_OK;
    *q8_step_operand(layer, "num_hidden") = (q8_operand){0};
    if (bias)
        Q8_TRY(prepend_zeros(graph, q8_step_operand(layer, "bias"), (q8_shape){1, {2}}, err));
    return prepend_zeros(graph, q8_step_operand(layer, "weight"),
                         (q8_shape){2, {2, q8_tensor_count(weight)}}, err);
}
