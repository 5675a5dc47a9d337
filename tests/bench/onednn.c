/* oneDNN's primitives, each set up once and then run many times. */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include <oneapi/dnnl/dnnl.h>

#include "bench.h"

enum { SOURCE, WEIGHTS, RESULT, OPERANDS, MAX_ARGUMENTS = 5 };

typedef struct {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    dnnl_primitive_t primitive;
    dnnl_exec_arg_t arguments[MAX_ARGUMENTS];
    int count;
} primitive_call;

typedef struct {
    int rank;
    dnnl_dims_t dims[OPERANDS];
    dnnl_format_tag_t tags[OPERANDS]; /* of the caller's row-major arrays */
    const dnnl_data_type_t *types;
} layout;

static const dnnl_data_type_t integer_types[OPERANDS] = {dnnl_u8, dnnl_s8, dnnl_s32};
static const dnnl_data_type_t float_types[OPERANDS] = {dnnl_f32, dnnl_f32, dnnl_f32};

static void must(dnnl_status_t status)
{
    if (status != dnnl_success) {
        fprintf(stderr, "oneDNN failed with status %d\n", (int)status);
        exit(EXIT_FAILURE);
    }
}

static primitive_call *start_call(void)
{
    primitive_call *self = calloc(1, sizeof *self);
    must(self ? dnnl_engine_create(&self->engine, dnnl_cpu, 0) : dnnl_out_of_memory);
    must(dnnl_stream_create(&self->stream, self->engine, dnnl_stream_default_flags));
    return self;
}

/** Destroys `desc`. */
static primitive_call *finish_call(primitive_call *self, dnnl_primitive_desc_t desc)
{
    must(dnnl_primitive_create(&self->primitive, desc));
    dnnl_primitive_desc_destroy(desc);
    return self;
}

/* ---- A product, as a matmul or a 1x1 convolution, with prepacked weights ---- */

static dnnl_memory_desc_t describe(const layout *shapes, int operand, dnnl_format_tag_t tag)
{
    dnnl_memory_desc_t desc;
    must(dnnl_memory_desc_create_with_tag(&desc, shapes->rank, shapes->dims[operand],
                                          shapes->types[operand], tag));
    return desc;
}

static dnnl_memory_t wrap(const primitive_call *self, const layout *shapes, int operand, void *data)
{
    dnnl_memory_desc_t desc = describe(shapes, operand, shapes->tags[operand]);
    dnnl_memory_t memory;
    must(dnnl_memory_create(&memory, desc, self->engine, data));
    dnnl_memory_desc_destroy(desc);
    return memory;
}

static dnnl_primitive_desc_t plan(const primitive_call *self, const layout *shapes,
                                  bool is_convolution)
{
    dnnl_memory_desc_t source = describe(shapes, SOURCE, shapes->tags[SOURCE]);
    dnnl_memory_desc_t weights = describe(shapes, WEIGHTS, dnnl_format_tag_any);
    dnnl_memory_desc_t result = describe(shapes, RESULT, shapes->tags[RESULT]);
    const dnnl_dims_t ones = {1, 1};
    const dnnl_dims_t zeros = {0};
    dnnl_primitive_desc_t desc;
    if (is_convolution)
        must(dnnl_convolution_forward_primitive_desc_create(
            &desc, self->engine, dnnl_forward_inference, dnnl_convolution_direct, source, weights,
            NULL, result, ones, zeros, zeros, zeros, NULL));
    else
        must(dnnl_matmul_primitive_desc_create(&desc, self->engine, source, weights, NULL, result,
                                               NULL));
    dnnl_memory_desc_destroy(source);
    dnnl_memory_desc_destroy(weights);
    dnnl_memory_desc_destroy(result);
    return desc;
}

/** Reorders `plain`, which it destroys, into the layout that `desc` prefers. */
static dnnl_memory_t prepack(const primitive_call *self, const_dnnl_primitive_desc_t desc,
                             dnnl_memory_t plain)
{
    const_dnnl_memory_desc_t to = dnnl_primitive_desc_query_md(desc, dnnl_query_weights_md, 0);
    const_dnnl_memory_desc_t from;
    dnnl_memory_t packed;
    dnnl_primitive_desc_t reorder_desc;
    dnnl_primitive_t reorder;
    must(dnnl_memory_get_memory_desc(plain, &from));
    must(dnnl_memory_create(&packed, to, self->engine,
                            DNNL_MEMORY_ALLOCATE)); // NOLINT: a macro's cast
    must(dnnl_reorder_primitive_desc_create(&reorder_desc, from, self->engine, to, self->engine,
                                            NULL));
    must(dnnl_primitive_create(&reorder, reorder_desc));
    const dnnl_exec_arg_t arguments[] = {{DNNL_ARG_FROM, plain}, {DNNL_ARG_TO, packed}};
    must(dnnl_primitive_execute(reorder, self->stream, 2, arguments));
    must(dnnl_stream_wait(self->stream));
    dnnl_primitive_destroy(reorder);
    dnnl_primitive_desc_destroy(reorder_desc);
    dnnl_memory_destroy(plain);
    return packed;
}

/** It is of floats, or else uint8 by int8. `input` and `out` must outlive the result. */
BENCH_EXPORT(primitive_call *bench_onednn_new(bool is_convolution, bool is_float, int64_t m,
                                              int64_t k, int64_t n, void *input, void *weights,
                                              void *out))
{
    const dnnl_data_type_t *types = is_float ? float_types : integer_types;
    const layout matmul = {2, {{m, k}, {k, n}, {m, n}}, {dnnl_ab, dnnl_ba, dnnl_ab}, types};
    const layout convolution = {
        4, {{1, k, 1, m}, {n, k, 1, 1}, {1, n, 1, m}}, {dnnl_nhwc, dnnl_oihw, dnnl_nhwc}, types};
    const layout *shapes = is_convolution ? &convolution : &matmul;
    primitive_call *self = start_call();
    dnnl_primitive_desc_t desc = plan(self, shapes, is_convolution);
    dnnl_memory_t packed = prepack(self, desc, wrap(self, shapes, WEIGHTS, weights));
    self->arguments[SOURCE] = (dnnl_exec_arg_t){DNNL_ARG_SRC, wrap(self, shapes, SOURCE, input)};
    self->arguments[WEIGHTS] = (dnnl_exec_arg_t){DNNL_ARG_WEIGHTS, packed};
    self->arguments[RESULT] = (dnnl_exec_arg_t){DNNL_ARG_DST, wrap(self, shapes, RESULT, out)};
    self->count = OPERANDS;
    return finish_call(self, desc);
}

/* ---- Elementwise primitives ---- */

/** A row-major vector or matrix. */
static void add_array(primitive_call *self, int role, dnnl_data_type_t type, int rank,
                      const dnnl_dims_t dims, void *data)
{
    dnnl_memory_desc_t desc;
    dnnl_memory_t memory;
    must(dnnl_memory_desc_create_with_tag(&desc, rank, dims, type, rank == 1 ? dnnl_a : dnnl_ab));
    must(dnnl_memory_create(&memory, desc, self->engine, data));
    dnnl_memory_desc_destroy(desc);
    self->arguments[self->count++] = (dnnl_exec_arg_t){role, memory};
}

static void add_argument(primitive_call *self, int role, dnnl_data_type_t type, int64_t count,
                         void *data)
{
    add_array(self, role, type, 2, (dnnl_dims_t){1, count}, data);
}

static const_dnnl_memory_desc_t desc_of(const primitive_call *self, int argument)
{
    const_dnnl_memory_desc_t desc;
    must(dnnl_memory_get_memory_desc(self->arguments[argument].memory, &desc));
    return desc;
}

/** Makes the primitive multiply an input, or divide its output, by `*scale`. */
static void add_scale(primitive_call *self, dnnl_primitive_attr_t attributes, int role,
                      float *scale)
{
    must(dnnl_primitive_attr_set_scales_mask(attributes, role, 0));
    add_argument(self, DNNL_ARG_ATTR_SCALES | role, dnnl_f32, 1, scale);
}

/** Quantizes floats to uint8, or dequantizes them again. */
BENCH_EXPORT(primitive_call *bench_onednn_reorder(bool quantizes, int64_t count, void *in,
                                                  float *scale, void *out))
{
    primitive_call *self = start_call();
    dnnl_primitive_attr_t attributes;
    dnnl_primitive_desc_t desc;
    must(dnnl_primitive_attr_create(&attributes));
    add_argument(self, DNNL_ARG_SRC, quantizes ? dnnl_f32 : dnnl_u8, count, in);
    add_argument(self, DNNL_ARG_DST, quantizes ? dnnl_u8 : dnnl_f32, count, out);
    add_scale(self, attributes, quantizes ? DNNL_ARG_DST : DNNL_ARG_SRC, scale);
    must(dnnl_reorder_primitive_desc_create(&desc, desc_of(self, 0), self->engine, desc_of(self, 1),
                                            self->engine, attributes));
    dnnl_primitive_attr_destroy(attributes);
    return finish_call(self, desc);
}

BENCH_EXPORT(primitive_call *bench_onednn_max(int64_t count, float *in, float *out))
{
    primitive_call *self = start_call();
    dnnl_primitive_desc_t desc;
    add_argument(self, DNNL_ARG_SRC, dnnl_f32, count, in);
    add_argument(self, DNNL_ARG_DST, dnnl_f32, 1, out);
    must(dnnl_reduction_primitive_desc_create(&desc, self->engine, dnnl_reduction_max,
                                              desc_of(self, 0), desc_of(self, 1), 0, 0, NULL));
    return finish_call(self, desc);
}

/** a * multipliers[0] + b * multipliers[1] in uint8, by the binary primitive. */
BENCH_EXPORT(primitive_call *bench_onednn_add(int64_t count, void *a, void *b, float *multipliers,
                                              void *out))
{
    primitive_call *self = start_call();
    dnnl_primitive_attr_t attributes;
    dnnl_primitive_desc_t desc;
    must(dnnl_primitive_attr_create(&attributes));
    add_argument(self, DNNL_ARG_SRC_0, dnnl_u8, count, a);
    add_argument(self, DNNL_ARG_SRC_1, dnnl_u8, count, b);
    add_argument(self, DNNL_ARG_DST, dnnl_u8, count, out);
    add_scale(self, attributes, DNNL_ARG_SRC_0, &multipliers[0]);
    add_scale(self, attributes, DNNL_ARG_SRC_1, &multipliers[1]);
    must(dnnl_binary_primitive_desc_create(&desc, self->engine, dnnl_binary_add, desc_of(self, 0),
                                           desc_of(self, 1), desc_of(self, 2), attributes));
    dnnl_primitive_attr_destroy(attributes);
    return finish_call(self, desc);
}

BENCH_EXPORT(primitive_call *bench_onednn_gelu(int64_t count, float *in, float *out))
{
    primitive_call *self = start_call();
    dnnl_primitive_desc_t desc;
    add_argument(self, DNNL_ARG_SRC, dnnl_f32, count, in);
    add_argument(self, DNNL_ARG_DST, dnnl_f32, count, out);
    must(dnnl_eltwise_forward_primitive_desc_create(&desc, self->engine, dnnl_forward_inference,
                                                    dnnl_eltwise_gelu_erf, desc_of(self, 0),
                                                    desc_of(self, 1), 0, 0, NULL));
    return finish_call(self, desc);
}

BENCH_EXPORT(primitive_call *bench_onednn_layer_norm(int64_t rows, int64_t width, float *in,
                                                     float *weight, float *bias,
                                                     const float *epsilon, float *out))
{
    primitive_call *self = start_call();
    dnnl_primitive_desc_t desc;
    add_array(self, DNNL_ARG_SRC, dnnl_f32, 2, (dnnl_dims_t){rows, width}, in);
    add_array(self, DNNL_ARG_DST, dnnl_f32, 2, (dnnl_dims_t){rows, width}, out);
    add_array(self, DNNL_ARG_SCALE, dnnl_f32, 1, (dnnl_dims_t){width}, weight);
    add_array(self, DNNL_ARG_SHIFT, dnnl_f32, 1, (dnnl_dims_t){width}, bias);
    must(dnnl_layer_normalization_forward_primitive_desc_create(
        &desc, self->engine, dnnl_forward_inference, desc_of(self, 0), desc_of(self, 1), NULL,
        *epsilon, dnnl_use_scale | dnnl_use_shift, NULL));
    return finish_call(self, desc);
}

/* ---- Any primitive ---- */

BENCH_EXPORT(void bench_onednn_run(const primitive_call *self, size_t calls))
{
    for (; calls; calls--)
        must(dnnl_primitive_execute(self->primitive, self->stream, self->count, self->arguments));
    must(dnnl_stream_wait(self->stream));
}

BENCH_EXPORT(void bench_onednn_free(primitive_call *self))
{
    for (int i = 0; i < self->count; i++)
        dnnl_memory_destroy(self->arguments[i].memory);
    dnnl_primitive_destroy(self->primitive);
    dnnl_stream_destroy(self->stream);
    dnnl_engine_destroy(self->engine);
    free(self);
}

BENCH_EXPORT(const char *bench_onednn_version(void))
{
    static char text[32];
    snprintf(text, sizeof text, "%d.%d.%d", dnnl_version()->major, dnnl_version()->minor,
             dnnl_version()->patch);
    return text;
}
