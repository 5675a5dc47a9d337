/* The patches that a convolution multiplies by its weight. */
#pragma once

#include "kernels/base/tensor.h"

enum { Q8_CONV_AXES = 3 };

typedef struct {
    size_t in, taps, out; /* the lengths of the input, the kernel and the output */
    size_t stride, padding, dilation;
} q8_conv_axis;

/** With fewer axes, the first ones have a length of 1. */
typedef struct {
    q8_conv_axis axes[Q8_CONV_AXES];
    size_t channels; /* of one group */
    /* The products of the axes' lengths. */
    size_t plane, taps, positions;
} q8_conv_geometry;

/** One group of one batch item. */
typedef struct {
    q8_dtype dtype;
    const void *data;
    int32_t zero_point; /* what padding holds; 0 for floats */
} q8_conv_image;

/**
 * Writes the patches of `count` output positions from `first` on, each of channels * taps elements.
 * `offsets` is scratch for `taps` values.
 */
void q8_gather_patches(const q8_conv_geometry *geometry, const q8_conv_image *image, size_t first,
                       size_t count, size_t *offsets, void *patches);
