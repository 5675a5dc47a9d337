/* Scales and zero points as they lie over the elements of a tensor. */
#pragma once

#include "kernels/op_support/plan.h"

/**
 * Settles the axis of parameters, and checks their counts against `shape`. `default_axis` serves if
 * they have none, and may be Q8_NO_AXIS too. The functions below need parameters that are placed.
 */
q8_status q8_qparams_bind_axis(q8_qparams *params, const q8_shape *shape, int default_axis,
                               q8_error *err);

/** The same for a tensor, which is replaced by a view if its axis changes. */
q8_status q8_plan_bind_axis(q8_node *node, const q8_tensor **tensor, int default_axis,
                            q8_error *err);

/** Refuses an `input` that has parameters per axis. */
q8_status q8_check_one_scale(const q8_tensor *input, q8_error *err);

/** Turns an axis that may count from the end into one that does not. */
q8_status q8_normalize_axis(int *axis, const q8_shape *shape, q8_error *err);

enum { Q8_SPAN_LENGTH = 256 };

/** The parameters of consecutive elements: element i has those at index i * stride. */
typedef struct {
    size_t length;
    size_t stride; /* 0, or 1 with a length of at most Q8_SPAN_LENGTH */
    float scale[Q8_SPAN_LENGTH];
    int32_t zero_point[Q8_SPAN_LENGTH];
} q8_qparams_span;

/** Describes at least one of the elements [first, end), from the start. */
void q8_span_of(const q8_tensor *tensor, size_t first, size_t end, q8_qparams_span *span);

/** These two convert elements [begin, end) of `in`, by its parameters, into the start of `out`. */
void q8_quantize_range(const q8_isa *isa, const q8_tensor *in, size_t begin, size_t end,
                       q8_dtype dtype, void *out);
void q8_dequantize_range(const q8_isa *isa, const q8_tensor *in, size_t begin, size_t end,
                         float *out);

/**
 * Value i of a result is value `indices[i]` of its source or, without them, i / repeat % period.
 */
typedef struct {
    size_t count;
    const q8_tensor *indices; /* checked by an earlier pass */
    size_t repeat, period;
} q8_picking;

static inline q8_picking q8_pick_all(size_t count)
{
    return (q8_picking){.count = count, .repeat = 1, .period = count};
}

/** Gives the pointer at `to` a buffer of 4-byte values, picked from the pointer at `from`. */
q8_status q8_plan_pick(q8_node *node, const void *from, q8_picking picking, void *to, int output,
                       q8_error *err);

/** Copies parameters. With `picking`, those per axis are picked and then lie on axis 0. */
q8_status q8_plan_qparams(q8_node *node, const q8_qparams *from, const q8_picking *picking,
                          q8_qparams *to, int output, q8_error *err);

/** How to pick placed parameters for the rows that the first `row_axes` axes fold into. */
q8_status q8_pick_rows(const q8_tensor *tensor, int row_axes, q8_picking *picking, q8_error *err);
