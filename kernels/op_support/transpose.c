#include "kernels/op_support/transpose.h"

#include <string.h>

/* Rows that lie a power of two apart share a cache set, which holds about this many lines. */
enum { STRIP_ROWS = 8 };

/* Inlined for each size, so that an element moves in one instruction. */
static inline void transpose(size_t size, size_t rows, size_t columns, const char *in,
                             size_t in_stride, char *out, size_t out_stride)
{
    for (size_t strip = 0; strip < rows; strip += STRIP_ROWS) {
        const size_t strip_end = q8_min(strip + STRIP_ROWS, rows);
        for (size_t column = 0; column < columns; column++) {
            for (size_t row = strip; row < strip_end; row++)
                memcpy(out + (column * out_stride + row) * size,
                       in + (row * in_stride + column) * size, size);
        }
    }
}

void q8_transpose(q8_dtype dtype, size_t rows, size_t columns, const void *in, size_t in_stride,
                  void *out, size_t out_stride)
{
    if (q8_dtype_size(dtype) == 1)
        transpose(1, rows, columns, in, in_stride, out, out_stride);
    else
        transpose(4, rows, columns, in, in_stride, out, out_stride);
}
