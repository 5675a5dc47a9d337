/*
 * q8d's elementwise operators: planned once, then run in slices of the size that the server uses.
 */
#include <stdlib.h>
#include <string.h>

#include "bench.h"
#include "kernels/op_support/op.h"
#include "kernels/ops/table.h"

enum { MAX_INPUTS = 2 };

typedef struct {
    q8_arena arena;
    q8_node node;
    q8_tensor tensors[Q8_MAX_ARGS + MAX_INPUTS];
    const q8_tensor *list[MAX_INPUTS];
    float scales[Q8_MAX_ARGS + MAX_INPUTS];
    size_t tensor_count;
} operation;

BENCH_EXPORT(operation *bench_op_new(const q8_isa *isa, const char *name))
{
    operation *self = calloc(1, sizeof *self);
    if (self)
        self->node = (q8_node){.op = q8_op_find(name), .isa = isa, .arena = &self->arena};
    return self;
}

BENCH_EXPORT(void bench_op_free(operation *self))
{
    q8_arena_release(&self->arena);
    free(self);
}

static q8_arg *give(operation *self, const char *name)
{
    q8_arg *arg = &self->node.args[q8_op_arg_index(self->node.op, name)];
    arg->is_given = true;
    return arg;
}

/** Makes uint8 the value of the argument that names the output's type. */
BENCH_EXPORT(void bench_op_uint8(operation *self, const char *name))
{
    give(self, name)->word = Q8_UINT8;
}

/**
 * Gives an argument, or adds to a list: uint8 codes if `scale` is not 0, and otherwise floats. It
 * is a vector of `width` values if `rows` is 0.
 */
BENCH_EXPORT(void bench_op_tensor(operation *self, const char *name, void *data, size_t rows,
                                  size_t width, float scale))
{
    q8_tensor *tensor = &self->tensors[self->tensor_count];
    float *kept_scale = &self->scales[self->tensor_count++];
    *kept_scale = scale;
    *tensor = (q8_tensor){.dtype = scale ? Q8_UINT8 : Q8_FLOAT32,
                          .shape = rows ? (q8_shape){2, {rows, width}} : (q8_shape){1, {width}},
                          .data = data,
                          .qparams = {.scale = kept_scale, .scale_count = scale != 0}};
    q8_arg *arg = give(self, name);
    if (self->node.op->args[arg - self->node.args].kind == Q8_ARG_TENSORS) {
        self->list[arg->count++] = tensor;
        arg->tensors = self->list;
    } else {
        arg->tensor = tensor;
    }
}

/** The result will go to `out`. Returns a q8_status, as does the next. */
BENCH_EXPORT(size_t bench_op_plan(operation *self, void *out))
{
    q8_error err;
    Q8_TRY(q8_op_plan(&self->node, &err));
    for (const q8_buffer *buffer = self->node.buffers; buffer; buffer = buffer->next) {
        void *memory = q8_alloc(&self->arena, buffer->bytes, &err);
        if (!memory)
            return q8_failure(&err);
        memcpy(buffer->address, &memory, sizeof memory);
    }
    self->node.outputs[0]->data = out;
    return Q8_OK;
}

static q8_status run_in_slices(const q8_pass *pass, q8_error *err)
{
    const size_t slice = q8_ceil_div(pass->tiles, pass->cost_ns / Q8_TILE_NS + 1);
    for (size_t begin = 0; begin < pass->tiles; begin += slice)
        Q8_TRY(pass->run(pass->context, begin, q8_min(begin + slice, pass->tiles), NULL, err));
    return Q8_OK;
}

BENCH_EXPORT(size_t bench_op_run(const operation *self, size_t calls))
{
    q8_error err;
    for (; calls; calls--)
        for (const q8_pass *pass = self->node.passes.current; pass; pass = pass->next)
            Q8_TRY(run_in_slices(pass, &err));
    return Q8_OK;
}

BENCH_EXPORT(void bench_memcpy(void *to, const void *from, size_t size, size_t calls))
{
    for (; calls; calls--)
        __asm__ volatile("" : : "r"(memcpy(to, from, size)) : "memory");
}
