/* The signed Hadamard transform. The including file defines rotate_blocks(). */
#pragma once

#include "kernels/vector/lanes.h"

static const uint32_t SIGN_FACTOR = 0x9E3779B1;

/** Transforms whole blocks of Q8_ROTATION_BLOCK, and returns max_abs() of the result. */
static float rotate_blocks(const float *in, size_t first, size_t blocks, float *out);

static float max_abs(const float *in, size_t n);

static void rotate_one_by_one(const float *in, size_t first, size_t block, float *out)
{
    for (size_t i = 0; i < block; i++) {
        const uint32_t k = (uint32_t)(first + i);
        out[i] = k * k * SIGN_FACTOR >> 31 ? -in[i] : in[i];
    }
    for (size_t distance = 1; distance < block; distance *= 2) {
        for (size_t start = 0; start < block; start += 2 * distance) {
            for (size_t i = start; i < start + distance; i++) {
                const float low = out[i];
                out[i] = low + out[i + distance];
                out[i + distance] = low - out[i + distance];
            }
        }
    }
}

static void rotate_run(const float *in, size_t first, size_t n, size_t block, float *out)
{
    if (block == Q8_ROTATION_BLOCK)
        rotate_blocks(in, first, n / block, out);
    else
        rotate_one_by_one(in, first, block, out);
}

/* What is left over after the whole blocks is mixed first, with the end of the last of them. */
static float rotate(const float *in, size_t first, size_t n, float *out)
{
    if (n % Q8_ROTATION_BLOCK == 0)
        return rotate_blocks(in, first, n / Q8_ROTATION_BLOCK, out);
    const size_t block = q8_rotation_block(n);
    const size_t whole = n - n % block;
    if (whole < n) {
        const size_t last = n - block;
        const float gain = (float)(1 / sqrt((double)block));
        memmove(out, in, last * sizeof *out);
        rotate_run(in + last, first + last, block, block, out + last);
        for (size_t i = last; i < whole; i++)
            out[i] *= gain;
        in = out;
    }
    rotate_run(in, first, whole, block, out);
    return max_abs(out, n);
}
