#include "kernels/op_support/extremes.h"

#include <math.h>

/* Kernel calls on fewer elements than this cost more than the elements do. */
enum { SHORT_RUN = 32, SHORT_RUN_NS = 4 };

typedef void measure_fn(const q8_isa *isa, const float *in, size_t n, float *peaks);

typedef struct {
    const q8_isa *isa;
    measure_fn *measure;
    const q8_tensor *in, *out;
    size_t channels, inner, peaks_per_channel;
} search;

/* A maximum is the same in any order, so tiles can share it. NaN counts as the highest. */
static void raise_peak(float *peak, float value)
{
    float seen;
    __atomic_load(peak, &seen, __ATOMIC_RELAXED);
    while (
        !isnan(seen) && !(value <= seen) &&
        !__atomic_compare_exchange(peak, &seen, &value, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
    }
}

static void measure_magnitude(const q8_isa *isa, const float *in, size_t n, float *peaks)
{
    raise_peak(peaks, isa->vector->max_abs(in, n));
}

static void measure_range(const q8_isa *isa, const float *in, size_t n, float *peaks)
{
    if (n < SHORT_RUN) {
        for (size_t i = 0; i < n; i++) {
            raise_peak(&peaks[0], -in[i]);
            raise_peak(&peaks[1], isfinite(in[i]) ? in[i] : NAN);
        }
        return;
    }
    float lo = 0.0F;
    float hi = 0.0F;
    const bool is_finite = isa->vector->widen_range(in, n, &lo, &hi);
    raise_peak(&peaks[0], -lo);
    raise_peak(&peaks[1], is_finite ? hi : NAN);
}

static q8_status clear_peaks(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch, (void)err;
    const search *self = context;
    memset(q8_address_at(self->out, begin), 0, (end - begin) * sizeof(float));
    return Q8_OK;
}

static q8_status find_peaks(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch, (void)err;
    const search *self = context;
    size_t channel = begin / self->inner % self->channels;
    for (size_t at = begin, stop = q8_row_end(begin, end, self->inner); at < end;) {
        self->measure(self->isa, q8_address_at(self->in, at), stop - at,
                      q8_address_at(self->out, channel * self->peaks_per_channel));
        at = stop;
        stop += q8_min(self->inner, end - stop);
        channel = channel + 1 == self->channels ? 0 : channel + 1;
    }
    return Q8_OK;
}

static q8_tensor *plan_search(q8_node *node, search self, int axis, int output, q8_error *err)
{
    const q8_shape *in = &self.in->shape;
    const size_t count = q8_shape_count(in);
    self.isa = node->isa;
    self.channels = axis == Q8_NO_AXIS ? 1 : in->dims[axis];
    self.inner = self.channels == 1 ? count : q8_shape_product(in, axis + 1, in->rank);

    const q8_shape shape = {self.peaks_per_channel > 1 ? 2 : 1,
                            {self.channels, self.peaks_per_channel}};
    q8_tensor *out = q8_plan_tensor(node, Q8_FLOAT32, &shape, output, err);
    if (!out)
        return NULL;
    self.out = out;
    const size_t peaks = q8_shape_count(&shape);
    const q8_pass clear = {
        .run = clear_peaks, Q8_COPY_OF(self), .tiles = peaks, .cost_ns = q8_stream_ns(peaks)};
    const q8_pass find = {
        .run = find_peaks,
        Q8_COPY_OF(self),
        .tiles = count,
        .cost_ns = self.inner < SHORT_RUN ? q8_size_mul(count, SHORT_RUN_NS) : q8_stream_ns(count),
    };
    if (q8_plan_pass(node, &clear, err) || q8_plan_pass(node, &find, err))
        return NULL;
    return out;
}

q8_tensor *q8_plan_max_abs(q8_node *node, const q8_tensor *in, int axis, int output, q8_error *err)
{
    const search self = {.measure = measure_magnitude, .in = in, .peaks_per_channel = 1};
    return plan_search(node, self, axis, output, err);
}

q8_tensor *q8_plan_ranges(q8_node *node, const q8_tensor *in, int axis, q8_error *err)
{
    const search self = {.measure = measure_range, .in = in, .peaks_per_channel = 2};
    return plan_search(node, self, axis, Q8_TEMPORARY, err);
}
