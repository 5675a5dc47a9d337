/* q8d's GEMM, called as its operators call it: a block of rows, then ranges of columns. */
#include <stdlib.h>

#include "bench.h"
#include "kernels/base/passes.h"
#include "kernels/gemm/gemm.h"

typedef struct {
    q8_arena arena;
    const q8_isa *isa;
    size_t m, k, n;
    q8_gemm_blocking blocking;
    void *weight;
    float *weight_scales;
    const char *data;
    const float *bias;
    void *out;
} layer;

typedef struct {
    q8_arena arena;
    void *bytes;
    size_t size;
} buffer;

/* All layers share their working memory, so that it stays cached from one to the next. */
static buffer block, scratch;

/** Only grows. An outgrown buffer stays in the arena. */
static bool reserve(buffer *self, size_t size)
{
    if (self->bytes && size <= self->size)
        return true;
    q8_error err;
    void *bytes = q8_alloc(&self->arena, size, &err);
    if (!bytes)
        return false;
    self->bytes = bytes;
    self->size = size;
    return true;
}

BENCH_EXPORT(void bench_layer_free(layer *self))
{
    q8_arena_release(&self->arena);
    free(self);
}

/**
 * A layer from m-by-k `data` to m-by-n `out`, or NULL. It takes float32 to float32 if there is a
 * `bias`, and otherwise int8 to int32. The three arrays must outlive it.
 */
BENCH_EXPORT(layer *bench_layer_new(const q8_isa *isa, size_t m, size_t k, size_t n,
                                    const char *data, const float *bias, void *out))
{
    layer *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (layer){.isa = isa, .m = m, .k = k, .n = n, .data = data, .bias = bias, .out = out};
    self->blocking = q8_gemm_blocking_for(isa, m, k);
    const size_t scratch_bytes = q8_max(self->blocking.scratch_bytes, q8_pack_scratch_bytes(k));
    q8_error err;
    self->weight = q8_alloc(&self->arena, q8_packed_bytes(isa, n, k), &err);
    self->weight_scales = q8_alloc_zeroed(&self->arena, n, sizeof(float), &err);
    if (self->weight && self->weight_scales && reserve(&block, self->blocking.block_bytes) &&
        reserve(&scratch, scratch_bytes))
        return self;
    bench_layer_free(self);
    return NULL;
}

/** Packs float32 weights if `is_float`, and otherwise int8. */
BENCH_EXPORT(void bench_layer_pack(layer *self, const void *matrix, bool is_float, size_t calls))
{
    for (; calls; calls--) {
        q8_packed *packed = q8_packed_start(self->weight, self->isa, Q8_INT8, self->n, self->k);
        for (size_t group = 0; group * Q8_PACK_GROUP < self->n; group++)
            if (is_float)
                q8_pack_float_group(packed, group, matrix, NULL, self->weight_scales,
                                    scratch.bytes);
            else
                q8_pack_group(packed, group, matrix, scratch.bytes);
        q8_packed_finish(packed);
    }
}

static void multiply_block(const layer *self, const q8_gemm_input *input,
                           const q8_gemm_epilogue *epilogue, int32_t *out)
{
    const size_t rate = q8_gemm_tuning_of(self->isa)->multiply_adds_per_ns;
    const size_t tile_columns = Q8_TILE_NS * rate / (input->rows * self->k);
    const size_t unit = q8_round_up(q8_max(tile_columns, 1), Q8_PACK_GROUP);
    q8_gemm_pack_input(self->weight, input, self->n, block.bytes, NULL);
    for (size_t begin = 0; begin < self->n; begin += unit)
        q8_gemm_multiply(self->weight, block.bytes, epilogue, begin, q8_min(begin + unit, self->n),
                         out + begin, self->n, scratch.bytes);
}

BENCH_EXPORT(void bench_layer_run(const layer *self, size_t calls))
{
    const q8_gemm_epilogue epilogue = {
        .weight_qparams = {.scale = self->weight_scales, .scale_count = self->n},
        .dtype = self->bias ? Q8_FLOAT32 : Q8_INT32,
        .scale = 1,
        .bias = self->bias,
    };
    q8_gemm_input input = {.dtype = self->bias ? Q8_FLOAT32 : Q8_INT8};
    for (; calls; calls--)
        for (size_t row = 0; row < self->m; row += input.rows) {
            input.data = self->data + row * self->k * q8_dtype_size(input.dtype);
            input.rows = q8_min(self->blocking.block_rows, self->m - row);
            multiply_block(self, &input, &epilogue, (int32_t *)self->out + row * self->n);
        }
}

/** One layer of q8d or of a peer: the function that runs it, and that function's handle. */
typedef struct {
    void (*run)(const void *handle, size_t calls);
    const void *handle;
} native_call;

/** Each pass runs every layer once, in order. */
BENCH_EXPORT(void bench_cycle(const native_call *layers, size_t count, size_t passes))
{
    for (; passes; passes--)
        for (size_t i = 0; i < count; i++)
            layers[i].run(layers[i].handle, 1);
}
