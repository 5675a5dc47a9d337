/* The public q8_linear: the operators pack_weight and linear, run on the calling thread. */
#include <math.h>

#include <q8/linear.h>

#include "kernels/isa/isa.h"
#include "kernels/op_support/product.h"
#include "kernels/ops/table.h"

struct q8_linear {
    q8_arena arena; /* holds the layer itself, too */
    const q8_isa *isa;
    q8_tensor weight;
    q8_tensor bias; /* its data is NULL if there is none */
};

static q8_arg given(const q8_tensor *tensor)
{
    return (q8_arg){.is_given = true, .tensor = tensor};
}

/* The output gets its memory from `home`, unless its data is in place already. */
static q8_status run_planned(q8_node *node, q8_arena *home, q8_error *err)
{
    for (const q8_buffer *buffer = node->buffers; buffer; buffer = buffer->next) {
        if (buffer->address == &node->outputs[0]->data && node->outputs[0]->data)
            continue;
        q8_arena *arena = buffer->output == Q8_TEMPORARY ? node->arena : home;
        void *memory = q8_alloc(arena, q8_max(buffer->bytes, Q8_ALIGNMENT), err);
        Q8_TRY_ALLOC(memory, err);
        memcpy(buffer->address, &memory, sizeof memory);
    }
    return q8_passes_finish(&node->passes, err);
}

static q8_status build(q8_linear *layer, const q8_tensor *weight, const float *bias,
                       q8_arena *temporary, q8_error *err)
{
    const q8_isa *failed_isa;
    Q8_TRY(q8_isa_choose(NULL, &layer->isa, &failed_isa, err));
    q8_node node = {
        .op = &q8_op_pack_weight, .isa = layer->isa, .arena = temporary, .args = {given(weight)}};
    Q8_TRY(q8_op_plan(&node, err));
    Q8_TRY(run_planned(&node, &layer->arena, err));
    layer->weight = *node.outputs[0];
    if (!bias)
        return Q8_OK;
    layer->bias = (q8_tensor){Q8_FLOAT32, q8_vector_shape(weight->shape.dims[0]), .data = NULL};
    layer->bias.data = q8_copy(&layer->arena, bias, q8_tensor_bytes(&layer->bias), err);
    return layer->bias.data ? Q8_OK : q8_failure(err);
}

static q8_status create(const q8_tensor *weight, const float *bias, q8_linear **out, q8_error *err)
{
    q8_arena arena = {0};
    q8_linear *layer = q8_alloc_zeroed(&arena, 1, sizeof *layer, err);
    Q8_TRY_ALLOC(layer, err);
    layer->arena = arena;
    q8_arena temporary = {0};
    const q8_status status = build(layer, weight, bias, &temporary, err);
    q8_arena_release(&temporary);
    if (status == Q8_OK)
        *out = layer;
    else
        q8_linear_free(layer);
    return status;
}

q8_status q8_linear_create_with_precision(size_t outputs, size_t inputs, const float *weight,
                                          const float *bias, q8_precision precision,
                                          q8_linear **layer, q8_error *err)
{
    *layer = NULL;
    if ((unsigned)precision >= Q8_PRECISIONS)
        return q8_fail(err, Q8_EINVAL, "precision: %d is no q8_precision", (int)precision);
    const q8_tensor tensor = {
        Q8_FLOAT32, {2, {outputs, inputs}}, .data = (void *)weight, .precision = precision};
    return create(&tensor, bias, layer, err);
}

q8_status q8_linear_create(size_t outputs, size_t inputs, const float *weight, const float *bias,
                           q8_linear **layer, q8_error *err)
{
    return q8_linear_create_with_precision(outputs, inputs, weight, bias, Q8_PRECISION_INT8, layer,
                                           err);
}

q8_status q8_linear_create_int8(size_t outputs, size_t inputs, const int8_t *weight,
                                const float *scales, const float *bias, q8_linear **layer,
                                q8_error *err)
{
    *layer = NULL;
    for (size_t i = 0; i < outputs; i++) {
        if (!isfinite(scales[i]) || scales[i] <= 0)
            return q8_fail(err, Q8_EINVAL, "scales[%zu]: is %g; expected a finite, positive number",
                           i, scales[i]);
    }
    const q8_tensor tensor = {
        .dtype = Q8_INT8,
        .shape = {2, {outputs, inputs}},
        .data = (void *)weight,
        .qparams = {.scale = (float *)scales, .scale_count = outputs},
    };
    return create(&tensor, bias, layer, err);
}

q8_status q8_linear_run(const q8_linear *layer, size_t rows, const float *input, float *output,
                        q8_error *err)
{
    const q8_tensor tensor = {
        Q8_FLOAT32, {2, {rows, layer->weight.shape.dims[1]}}, .data = (void *)input};
    q8_arena arena = {0};
    q8_node node = {.op = &q8_op_linear, .isa = layer->isa, .arena = &arena};
    node.args[Q8_PRODUCT_INPUT] = given(&tensor);
    node.args[Q8_PRODUCT_WEIGHT] = given(&layer->weight);
    if (layer->bias.data)
        node.args[Q8_PRODUCT_BIAS] = given(&layer->bias);
    q8_status status = q8_op_plan(&node, err);
    if (status == Q8_OK) {
        node.outputs[0]->data = output;
        status = run_planned(&node, &arena, err);
    }
    q8_arena_release(&arena);
    return status;
}

const char *q8_linear_isa(const q8_linear *layer)
{
    return layer->isa->name;
}

void q8_linear_free(q8_linear *layer)
{
    if (layer)
        q8_arena_release(&layer->arena);
}
