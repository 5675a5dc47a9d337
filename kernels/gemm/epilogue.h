/* From a tile's sums to its outputs, a row of one strip at a time. */
#pragma once

#include "kernels/gemm/packed.h"

/** The epilogue of up to Q8_STRIP columns. Every array has a value for each, whatever was given. */
typedef struct {
    const q8_isa *isa;
    const q8_gemm_epilogue *spec;
    size_t count;

    bool has_offsets;            /* if not, `weight_zeros` and `accumulator_bias` are all 0 */
    bool fits_int32;             /* whatever the input is, every sum does */
    const int32_t *weight_zeros; /* of the signed weights */
    const int32_t *accumulator_bias;
    const float *weight_scales, *bias;

    /* What those point to where the caller has no such array. */
    int32_t own_zeros[Q8_STRIP];
    float own_scales[Q8_STRIP], own_bias[Q8_STRIP];
} q8_strip_epilogue;

extern const int32_t q8_strip_of_zeros[Q8_STRIP];

/** Sets up what all the strips of a product share. None is wider than `most_columns`. */
void q8_epilogue_start(q8_strip_epilogue *epilogue, const q8_packed *weight,
                       const q8_gemm_epilogue *spec, size_t most_columns);

/** Moves to columns [first, first + count). */
void q8_epilogue_select(q8_strip_epilogue *epilogue, const q8_packed *weight, size_t first,
                        size_t count);

/** Stores a row of complete sums. */
void q8_epilogue_store(const q8_strip_epilogue *epilogue, const int32_t *sums, float input_scale,
                       void *out);

/** The same for sums of any size. Returns false if an int32 result does not fit. */
bool q8_epilogue_store_wide(const q8_strip_epilogue *epilogue, const int64_t *sums,
                            float input_scale, void *out);
