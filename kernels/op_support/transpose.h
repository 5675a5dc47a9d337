#pragma once

#include "kernels/base/tensor.h"

/** Writes element [row][column] of `in` to [column][row] of `out`. Strides count elements. */
void q8_transpose(q8_dtype dtype, size_t rows, size_t columns, const void *in, size_t in_stride,
                  void *out, size_t out_stride);
