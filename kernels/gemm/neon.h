/* What the NEON kernels share. */
#pragma once

#include <arm_neon.h>

#include "kernels/gemm/kernel.h"
#include "kernels/gemm/unroll.h"

/**
 * Follows each multiply, and emits nothing. Without it GCC reorders the loop until sums spill, and
 * copies sums into the register of an operand that has had its last use.
 */
Q8_TEMPLATE void keep_in_place(int32x4_t sums, int8x16_t weights, int8x16_t codes)
{
    __asm__ volatile("" : : "w"(sums), "w"(weights), "w"(codes));
}
