#include <math.h>

#include "kernels/op_support/integer_sum.h"
#include "kernels/op_support/result.h"
#include "kernels/ops/table.h"

enum { INPUTS, OUT_TYPE };

enum { CHUNK = 2048 }; /* floats that are added up at a time, within the first-level cache */

typedef struct {
    const q8_node *node;
    q8_result result;
    q8_integer_sum sum;
} sum_state;

/* The real values of a chunk: where they lie, or dequantized into `buffer`. */
static const float *real_values(const q8_isa *isa, const q8_addend *addend, size_t begin,
                                size_t end, float *buffer)
{
    if (addend->tensor->dtype == Q8_FLOAT32)
        return q8_address_at(addend->tensor, begin);
    q8_dequantize_range(isa, addend->tensor, begin, end, buffer);
    return buffer;
}

static void add_chunk(const sum_state *self, size_t begin, size_t end, float *totals)
{
    const q8_isa *isa = self->node->isa;
    const q8_addend *addends = self->sum.addends;
    _Alignas(Q8_ALIGNMENT) float buffer[CHUNK];
    const float *so_far = real_values(isa, &addends[0], begin, end, totals);
    for (size_t i = 1; i < self->sum.count; i++) {
        const float *next = real_values(isa, &addends[i], begin, end, buffer);
        isa->vector->add(so_far, next, end - begin, totals);
        so_far = totals;
    }
    if (self->result.activation || so_far != totals)
        isa->vector->activate(self->result.activation, so_far, end - begin, totals);
}

static q8_status quantize_chunk(const sum_state *self, size_t begin, size_t end, q8_error *err)
{
    _Alignas(Q8_ALIGNMENT) float totals[CHUNK];
    add_chunk(self, begin, end, totals);
    const float scale = q8_result_scale(&self->result);
    const int32_t zero_point = q8_first_int(self->result.zero_point);
    for (size_t i = 0; self->sum.refuses_overflow && i < end - begin; i++) {
        const double code = rint((double)totals[i] / scale) + zero_point;
        if (code < INT32_MIN || code > INT32_MAX)
            return q8_sum_overflow(code, err);
    }
    self->node->isa->vector->quantize(totals, end - begin, scale, zero_point, self->result.dtype,
                                      q8_address_at(self->node->outputs[0], begin));
    return Q8_OK;
}

static q8_status add_floats(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch;
    const sum_state *self = context;
    for (size_t at = begin; at < end; at += CHUNK) {
        const size_t stop = q8_min(at + CHUNK, end);
        if (self->result.dtype == Q8_FLOAT32)
            add_chunk(self, at, stop, q8_address_at(self->node->outputs[0], at));
        else
            Q8_TRY(quantize_chunk(self, at, stop, err));
    }
    return Q8_OK;
}

static q8_status fetch_out_qparams(void *context, size_t begin, size_t end, void *scratch,
                                   q8_error *err)
{
    (void)begin, (void)end, (void)scratch, (void)err;
    sum_state *self = context;
    self->sum.out_scale = q8_result_scale(&self->result);
    self->sum.out_zero_point = q8_first_int(self->result.zero_point);
    return Q8_OK;
}

static q8_status plan_addends(q8_node *node, q8_integer_sum *sum, q8_error *err)
{
    const q8_arg *inputs = &node->args[INPUTS];
    const q8_shape *shape = &inputs->tensors[0]->shape;
    sum->count = inputs->count;
    sum->addends = q8_alloc(node->arena, sum->count * sizeof *sum->addends, err);
    Q8_TRY_ALLOC(sum->addends, err);
    for (size_t i = 0; i < sum->count; i++) {
        const q8_tensor *tensor = inputs->tensors[i];
        if (!q8_shape_equal(&tensor->shape, shape))
            return q8_fail(err, Q8_ESHAPE, "inputs[%zu]: has shape %s, but inputs[0] has shape %s",
                           i, q8_shape_print(&tensor->shape).text, q8_shape_print(shape).text);
        sum->addends[i] = (q8_addend){tensor, 1};
        Q8_TRY_IN(q8_plan_bind_axis(node, &sum->addends[i].tensor, Q8_NO_AXIS, err), err,
                  "inputs[%zu]", i);
    }
    return Q8_OK;
}

static q8_status plan_sum(q8_node *node, q8_error *err)
{
    sum_state *self = q8_alloc(node->arena, sizeof *self, err);
    Q8_TRY_ALLOC(self, err);
    *self = (sum_state){.node = node, .result = q8_result_from(&node->args[OUT_TYPE])};
    Q8_TRY(plan_addends(node, &self->sum, err));
    node->stacking = Q8_STACK_ROWS;

    const bool gives_floats = self->result.dtype == Q8_FLOAT32;
    bool adds_floats = gives_floats || self->result.activation;
    bool all_plain = true;
    for (size_t i = 0; i < self->sum.count; i++) {
        adds_floats |= self->sum.addends[i].tensor->dtype == Q8_FLOAT32;
        all_plain &= q8_tensor_is_plain_integer(self->sum.addends[i].tensor);
    }
    self->sum.refuses_overflow = all_plain && self->result.dtype == Q8_INT32;
    const q8_scale_use integer_use = all_plain ? Q8_SCALE_OPTIONAL : Q8_SCALE_REQUIRED;
    const q8_shape *shape = &self->sum.addends[0].tensor->shape;
    Q8_TRY(q8_plan_result(node, &self->result, gives_floats ? Q8_SCALE_UNUSED : integer_use, shape,
                          err));
    if (!adds_floats) {
        const q8_pass fetch = {.run = fetch_out_qparams, .context = self, .tiles = 1};
        Q8_TRY(q8_plan_pass(node, &fetch, err));
        return q8_plan_integer_sum(node, &self->sum, err);
    }
    const size_t count = q8_shape_count(shape);
    const size_t sweeps = self->sum.count + (self->result.activation > Q8_RELU ? 4 : 0);
    const q8_pass pass = {.run = add_floats,
                          .context = self,
                          .tiles = count,
                          .cost_ns = q8_stream_ns(q8_size_mul(count, sweeps))};
    return q8_plan_pass(node, &pass, err);
}

static const q8_arg_def sum_args[] = {
    {.name = "inputs",
     .kind = Q8_ARG_TENSORS,
     .flags = Q8_ARG_REQUIRED | Q8_ARG_DATA,
     .help = "One or more tensors of one shape, of any mix of types and scales."},
    Q8_RESULT_ARGS,
    {0},
};

const q8_op_def q8_op_sum = {
    .name = "sum",
    .help = "Adds tensors element by element, from left to right.",
    .args = sum_args,
    .outputs = {"output"},
    .keeps_shape = true,
    .plan = plan_sum,
};
