#include "kernels/op_support/patches.h"

#include <string.h>

static const size_t IN_PADDING = SIZE_MAX;

/* Padding before the input wraps around, so one comparison finds it on either side. */
static size_t coordinate(const q8_conv_axis *axis, size_t position, size_t tap)
{
    return position * axis->stride + tap * axis->dilation - axis->padding;
}

/* Where each tap of the patch at `position` lies within a channel. */
static void locate_taps(const q8_conv_geometry *geometry, size_t position, size_t *offsets)
{
    const q8_conv_axis *depth = &geometry->axes[0];
    const q8_conv_axis *height = &geometry->axes[1];
    const q8_conv_axis *width = &geometry->axes[2];
    const size_t column = position % width->out;
    const size_t row = position / width->out % height->out;
    const size_t layer = position / width->out / height->out;
    for (size_t i = 0; i < depth->taps; i++) {
        const size_t z = coordinate(depth, layer, i);
        for (size_t j = 0; j < height->taps; j++) {
            const size_t y = coordinate(height, row, j);
            for (size_t l = 0; l < width->taps; l++) {
                const size_t x = coordinate(width, column, l);
                const bool is_inside = z < depth->in && y < height->in && x < width->in;
                *offsets++ = is_inside ? (z * height->in + y) * width->in + x : IN_PADDING;
            }
        }
    }
}

/* Inlined for each size, so that an element moves in one instruction. */
static inline void copy_patch(size_t size, const q8_conv_geometry *geometry, const char *data,
                              const void *padding, const size_t *offsets, char *patch)
{
    const size_t taps = geometry->taps;
    const size_t channels = geometry->channels;
    for (size_t tap = 0; tap < taps; tap++) {
        const bool is_inside = offsets[tap] != IN_PADDING;
        const char *from = is_inside ? data + offsets[tap] * size : padding;
        const size_t stride = is_inside ? geometry->plane * size : 0;
        for (size_t channel = 0; channel < channels; channel++)
            memcpy(patch + (channel * taps + tap) * size, from + channel * stride, size);
    }
}

void q8_gather_patches(const q8_conv_geometry *geometry, const q8_conv_image *image, size_t first,
                       size_t count, size_t *offsets, void *patches)
{
    const size_t patch_bytes = geometry->channels * geometry->taps * q8_dtype_size(image->dtype);
    const float float_padding = 0.0F;
    const uint8_t code_padding = (uint8_t)image->zero_point;
    for (size_t i = 0; i < count && patch_bytes; i++) {
        char *patch = (char *)patches + i * patch_bytes;
        locate_taps(geometry, first + i, offsets);
        if (image->dtype == Q8_FLOAT32)
            copy_patch(sizeof(float), geometry, image->data, &float_padding, offsets, patch);
        else
            copy_patch(1, geometry, image->data, &code_padding, offsets, patch);
    }
}
