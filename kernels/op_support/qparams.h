/* Scales and zero points as they lie over the elements of a tensor. */
#ifndef Q8_OPS_AFFINE_H
#define Q8_OPS_AFFINE_H

#include "kernels/op_support/plan.h"

/** Parameters whose values may arrive after planning. */
typedef struct {
    const void *scale, *zero_point; /* the addresses of the pointers to them */
    size_t scale_count, zero_point_count;
    int axis;
    /* After q8_affine_place(), element i has the parameters of channel i / inner % channels. */
    size_t channels, inner;
} q8_affine;

/** The parameters attached to a tensor, not yet placed. */
q8_affine q8_affine_of(const q8_tensor *tensor);

/** Replaces the scales and the zero points by those of these tensors that are not NULL. */
void q8_affine_override(q8_affine *affine, const q8_tensor *scale, const q8_tensor *zero_point);

/** Checks the counts against `shape`. `default_axis` serves if there is none, and may be
 * Q8_NO_AXIS too. */
q8_status q8_affine_place(q8_affine *affine, const q8_shape *shape, int default_axis,
                          q8_error *err);

/** Turns an axis that may count from the end into one that does not. */
q8_status q8_normalize_axis(int *axis, const q8_shape *shape, q8_error *err);

/** For passes. */
q8_qparams q8_affine_fetch(const q8_affine *affine);

enum { Q8_SPAN_LENGTH = 256 };

/** The parameters of consecutive elements: element i has those at index i * step. */
typedef struct {
    size_t length;
    size_t step; /* 0, or 1 with a length of at most Q8_SPAN_LENGTH */
    float scale[Q8_SPAN_LENGTH];
    int32_t zero_point[Q8_SPAN_LENGTH];
} q8_span;

/** Describes at least one of the elements [first, end), from the start. */
void q8_affine_span(const q8_affine *affine, size_t first, size_t end, q8_span *span);

/** These two convert elements [begin, end) of `in` into the start of `out`. */
void q8_quantize_range(const q8_isa *isa, const q8_tensor *in, const q8_affine *affine,
                       size_t begin, size_t end, q8_dtype dtype, void *out);
void q8_dequantize_range(const q8_isa *isa, const q8_tensor *in, const q8_affine *affine,
                         size_t begin, size_t end, float *out);

/** Value i of a result is value `indices[i]` of its source or, without them, i / repeat % period.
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
q8_status q8_plan_pick(q8_op_call *call, const void *from, q8_picking picking, void *to, int output,
                       q8_error *err);

/** Copies parameters. With `picking`, those per axis are picked and then lie on axis 0. */
q8_status q8_plan_qparams(q8_op_call *call, const q8_affine *from, const q8_picking *picking,
                          q8_qparams *to, int output, q8_error *err);

/** How to pick placed parameters for the rows that the first `row_axes` axes fold into. */
q8_status q8_pick_rows(const q8_affine *affine, const q8_shape *shape, int row_axes,
                       q8_picking *picking, q8_error *err);

#endif
