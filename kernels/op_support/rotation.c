#include "kernels/op_support/rotation.h"

#include <math.h>

#include "kernels/op_support/extremes.h"

typedef struct {
    const q8_node *node;
    const q8_tensor *in, *out;
    size_t k;
} rotation;

static q8_status plan_rows(q8_node *node, rotation self, size_t rows, q8_tiles_fn *run,
                           q8_error *err)
{
    enum { ROW_NS = 20 };
    const q8_pass pass = {.run = run,
                          Q8_COPY_OF(self),
                          .tiles = rows,
                          .cost_ns = q8_size_mul(rows, ROW_NS + self.k / 2)};
    return q8_plan_pass(node, &pass, err);
}

static q8_status rotate_rows(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch, (void)err;
    const rotation *self = context;
    for (size_t at = begin * self->k; at < end * self->k; at += self->k)
        self->node->isa->vector->rotate(q8_address_at(self->in, at), 0, self->k,
                                        q8_address_at(self->out, at));
    return Q8_OK;
}

q8_status q8_plan_rotated_rows(q8_node *node, const q8_tensor *in, size_t k, const q8_tensor *out,
                               q8_error *err)
{
    const size_t rows = k ? q8_tensor_count(in) / k : 0;
    return plan_rows(node, (rotation){node, in, out, k}, rows, rotate_rows, err);
}

static q8_status measure_rows(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch, (void)err;
    const rotation *self = context;
    float *peaks = self->out->data;
    for (size_t row = begin; row < end; row++)
        peaks[row] =
            q8_rotated_max_abs(self->node->isa, q8_address_at(self->in, row * self->k), self->k);
    return Q8_OK;
}

const q8_tensor *q8_plan_rotated_max_abs(q8_node *node, const q8_matmul *matmul, q8_error *err)
{
    const q8_shape shape = q8_vector_shape(matmul->rows);
    const q8_tensor *peaks = q8_plan_tensor(node, Q8_FLOAT32, &shape, Q8_TEMPORARY, err);
    const rotation self = {node, matmul->product.input, peaks, matmul->product.k};
    if (!peaks || plan_rows(node, self, matmul->rows, measure_rows, err) != Q8_OK)
        return NULL;
    return q8_plan_max_abs(node, peaks, Q8_NO_AXIS, Q8_TEMPORARY, err);
}

static q8_status code_rows(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch, (void)err;
    const rotation *self = context;
    const q8_node *node = self->node;
    for (size_t row = begin; row < end; row++) {
        const float scale = q8_rotated_codes(node->isa, q8_address_at(self->in, row * self->k),
                                             self->k, q8_address_at(self->out, row * self->k));
        self->out->qparams.scale[row] = scale;
        if (isnan(scale) && node->nonfinite_rows)
            atomic_fetch_add(node->nonfinite_rows, 1);
    }
    return Q8_OK;
}

q8_status q8_plan_shared_codes(q8_node *node, q8_matmul *matmul, q8_error *err)
{
    q8_product *product = &matmul->product;
    if (!*node->shared_codes) {
        const q8_shape shape = {2, {matmul->rows, product->k}};
        q8_tensor *codes = q8_plan_tensor(node, Q8_INT8, &shape, Q8_SHARED_CODES, err);
        Q8_TRY_ALLOC(codes, err);
        codes->qparams = (q8_qparams){.scale_count = matmul->rows};
        Q8_TRY(q8_plan_buffer(node, &codes->qparams.scale, q8_size_mul(matmul->rows, sizeof(float)),
                              Q8_SHARED_CODES, err));
        const rotation self = {node, product->input, codes, product->k};
        Q8_TRY(plan_rows(node, self, matmul->rows, code_rows, err));
        *node->shared_codes = codes;
    }
    product->input = *node->shared_codes;
    product->input_qparams = &product->input->qparams;
    return Q8_OK;
}
