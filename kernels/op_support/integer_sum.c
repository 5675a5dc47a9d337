#include "kernels/op_support/integer_sum.h"

#include <math.h>

#include "kernels/op_support/convert.h"

enum { CHUNK = 1024 };

/* Rounding this to float32 gives the float32 quotient, where the operands are float32. */
static double multiplier(const q8_integer_sum *sum, const q8_addend *addend, float scale)
{
    return addend->unit * scale / sum->out_scale;
}

static double farthest_code(q8_dtype dtype, double zero_point)
{
    return fmax(q8_dtype_max(dtype) - zero_point, zero_point - q8_dtype_min(dtype));
}

/* The most that an addend can bring, in steps of the output. */
static double largest_term(const q8_integer_sum *sum, const q8_addend *addend)
{
    const q8_qparams params = addend->tensor->qparams;
    double largest = 0;
    for (size_t channel = 0; channel < q8_qparams_channels(&params); channel++) {
        const float factor = (float)multiplier(sum, addend, q8_scale_at(&params, channel));
        const int32_t zero_point = q8_zero_point_at(&params, channel);
        largest = fmax(largest, factor * farthest_code(addend->tensor->dtype, zero_point));
    }
    return largest;
}

static q8_status choose_method(void *context, size_t begin, size_t end, void *scratch,
                               q8_error *err)
{
    (void)begin, (void)end, (void)scratch, (void)err;
    q8_integer_sum *sum = context;
    double total = 0;
    bool suits_kernel = true;
    for (size_t i = 0; i < sum->count; i++) {
        const q8_addend *addend = &sum->addends[i];
        const q8_qparams params = addend->tensor->qparams;
        const q8_sum_term term = {addend->tensor->data, addend->tensor->dtype,
                                  q8_zero_point_at(&params, 0),
                                  (float)multiplier(sum, addend, q8_scale_at(&params, 0))};
        sum->terms[i] = term;
        total += largest_term(sum, addend);
        if (q8_qparams_per_axis(&params) || farthest_code(term.dtype, term.zero_point) >= 0x1p24)
            suits_kernel = false;
    }
    /* Up to this bound, a float32 chain is off by less than a step. */
    if (sum->node->outputs[0]->dtype == Q8_INT32 || (double)(sum->count + 1) * total > 0x1p22)
        sum->method = Q8_SUM_IN_FLOAT64;
    else
        sum->method = suits_kernel ? Q8_SUM_BY_KERNEL : Q8_SUM_IN_FLOAT32;
    return Q8_OK;
}

/* q - zero_point, exactly. */
static void load_codes(const q8_tensor *tensor, size_t first, const q8_qparams_span *span,
                       double *codes)
{
    const q8_tensor view = {.dtype = tensor->dtype, .data = q8_address_at(tensor, first)};
    for (size_t i = 0; i < span->length; i++)
        codes[i] = q8_number_at(&view, i) - span->zero_point[span->stride ? i : 0];
}

static void accumulate_span(const q8_integer_sum *sum, const q8_addend *addend, size_t first,
                            const q8_qparams_span *span, double *totals)
{
    double codes[CHUNK];
    load_codes(addend->tensor, first, span, codes);
    double factor = multiplier(sum, addend, span->scale[0]);
    /* fma() is a call into libm, and with a total of 0 or a factor of 1 it changes nothing. */
    if (sum->method == Q8_SUM_IN_FLOAT64 && !span->stride &&
        (addend == sum->addends || factor == 1)) {
        for (size_t i = 0; i < span->length; i++)
            totals[i] += factor * codes[i];
        return;
    }
    for (size_t i = 0; i < span->length; i++) {
        if (span->stride)
            factor = multiplier(sum, addend, span->scale[i]);
        totals[i] = sum->method == Q8_SUM_IN_FLOAT32
                        ? fmaf((float)factor, (float)codes[i], (float)totals[i])
                        : fma(factor, codes[i], totals[i]);
    }
}

/* rint() for magnitudes under 2^51. Larger ones stay about as large, and saturate all the same. */
static double round_to_even(double value)
{
    return value + 0x1.8p52 - 0x1.8p52;
}

static q8_status store_totals(const q8_integer_sum *sum, const double *totals, size_t begin,
                              size_t end, q8_error *err)
{
    const q8_tensor *out = sum->node->outputs[0];
    const q8_tensor view = {.dtype = out->dtype, .data = q8_address_at(out, begin)};
    const double min = q8_dtype_min(out->dtype);
    const double max = q8_dtype_max(out->dtype);
    const double zero_point = sum->out_zero_point;
    for (size_t i = 0; i < end - begin; i++) {
        double code = round_to_even(totals[i]) + zero_point;
        if (code < min || code > max) {
            if (sum->refuses_overflow)
                return q8_sum_overflow(code, err);
            code = code < min ? min : max;
        }
        q8_set_integer(&view, i, (int32_t)code);
    }
    return Q8_OK;
}

static q8_status add_chunk(const q8_integer_sum *sum, size_t begin, size_t end, q8_error *err)
{
    double totals[CHUNK];
    memset(totals, 0, (end - begin) * sizeof *totals);
    for (size_t i = 0; i < sum->count; i++) {
        q8_qparams_span span;
        for (size_t at = begin; at < end; at += span.length) {
            q8_span_of(sum->addends[i].tensor, at, end, &span);
            accumulate_span(sum, &sum->addends[i], at, &span, totals + (at - begin));
        }
    }
    return store_totals(sum, totals, begin, end, err);
}

static q8_status add(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch;
    const q8_integer_sum *sum = context;
    const q8_tensor *out = sum->node->outputs[0];
    if (sum->method == Q8_SUM_BY_KERNEL) {
        sum->node->isa->vector->sum_quantized(sum->terms, sum->count, begin, end - begin,
                                              sum->out_zero_point, out->dtype,
                                              q8_address_at(out, begin));
        return Q8_OK;
    }
    for (size_t at = begin; at < end; at += CHUNK)
        Q8_TRY(add_chunk(sum, at, q8_min(at + CHUNK, end), err));
    return Q8_OK;
}

q8_status q8_plan_integer_sum(q8_node *node, q8_integer_sum *sum, q8_error *err)
{
    sum->node = node;
    sum->terms = q8_alloc(node->arena, sum->count * sizeof *sum->terms, err);
    Q8_TRY_ALLOC(sum->terms, err);
    bool expects_kernel = node->outputs[0]->dtype != Q8_INT32;
    size_t channels = 0;
    for (size_t i = 0; i < sum->count; i++) {
        const q8_tensor *tensor = sum->addends[i].tensor;
        expects_kernel &= !q8_qparams_per_axis(&tensor->qparams) && tensor->dtype != Q8_INT32;
        channels = q8_size_add(channels, q8_qparams_channels(&tensor->qparams));
    }
    const q8_pass choice = {
        .run = choose_method, .context = sum, .tiles = 1, .cost_ns = q8_size_mul(channels, 10)};
    Q8_TRY(q8_plan_pass(node, &choice, err));

    const size_t count = q8_tensor_count(node->outputs[0]);
    const size_t codes = q8_size_mul(count, sum->count);
    const size_t cost_ns = expects_kernel ? codes / 12 : q8_size_mul(codes, 2);
    const q8_pass pass = {.run = add, .context = sum, .tiles = count, .cost_ns = cost_ns};
    return q8_plan_pass(node, &pass, err);
}

q8_status q8_sum_overflow(double value, q8_error *err)
{
    return q8_fail(err, Q8_EOVERFLOW, "out_type: the sum %.0f does not fit in int32", value);
}
