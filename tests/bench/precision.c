/* The operator linear in each precision: planned once, then run in the claims that the server
 * makes. */
#include <stdlib.h>

#include "bench.h"
#include "kernels/op_support/product.h"
#include "kernels/ops/table.h"

typedef struct {
    q8_arena arena;
    q8_tensor input, weight;
    q8_node packing, product;
} linear;

/* All layers share it, so that it stays cached from one to the next. */
static _Alignas(Q8_ALIGNMENT) char scratch[4 << 20];

static q8_status plan(linear *self, q8_node *node, q8_error *err)
{
    node->arena = &self->arena;
    Q8_TRY(q8_op_plan(node, err));
    for (const q8_buffer *buffer = node->buffers; buffer; buffer = buffer->next) {
        void *memory = q8_alloc(&self->arena, buffer->bytes, err);
        Q8_TRY_ALLOC(memory, err);
        memcpy(buffer->address, &memory, sizeof memory);
    }
    return Q8_OK;
}

static q8_status build(linear *self, const q8_isa *isa, q8_error *err)
{
    self->packing = (q8_node){&q8_op_pack_weight, isa, .args = {{true, .tensor = &self->weight}}};
    Q8_TRY(plan(self, &self->packing, err));
    Q8_TRY(q8_passes_finish(&self->packing.passes, err));
    self->product = (q8_node){
        &q8_op_linear, isa,
        .args = {{true, .tensor = &self->input}, {true, .tensor = self->packing.outputs[0]}}};
    Q8_TRY(plan(self, &self->product, err));
    return q8_op_scratch_bytes(&self->product) <= sizeof scratch ? Q8_OK : Q8_ETOOLARGE;
}

BENCH_EXPORT(void bench_linear_free(linear *self))
{
    q8_arena_release(&self->arena);
    free(self);
}

/** A layer from m-by-k `input` to m-by-n `out`, which must outlive it; or NULL. */
BENCH_EXPORT(linear *bench_linear_new(const q8_isa *isa, size_t precision, size_t m, size_t k,
                                      size_t n, float *input, float *weight, float *out))
{
    linear *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    self->input = (q8_tensor){Q8_FLOAT32, {2, {m, k}}, .data = input};
    self->weight =
        (q8_tensor){Q8_FLOAT32, {2, {n, k}}, .data = weight, .precision = (q8_precision)precision};
    if (build(self, isa, &(q8_error){0}) != Q8_OK) {
        bench_linear_free(self);
        return NULL;
    }
    self->product.outputs[0]->data = out;
    return self;
}

BENCH_EXPORT(void bench_linear_run(const linear *self, size_t calls))
{
    q8_error err;
    for (; calls; calls--) {
        for (const q8_pass *pass = self->product.passes.current; pass; pass = pass->next) {
            const size_t claim = q8_ceil_div(pass->tiles, 1 + pass->cost_ns / Q8_TILE_NS);
            for (size_t at = 0; at < pass->tiles; at += claim)
                pass->run(pass->context, at, q8_min(at + claim, pass->tiles), scratch, &err);
        }
    }
}
