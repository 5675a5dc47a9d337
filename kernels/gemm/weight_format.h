/* A precision as the operators see it: how its weights are kept, gathered and multiplied. */
#pragma once

#include "kernels/gemm/gemm.h"

/** Each function has the contract of its namesake in gemm.h. */
typedef struct {
    q8_dtype dtype;   /* that float weights become */
    bool quantizes;   /* its input, which gives it scales and exact sums; or reads it in place */
    bool rotates;     /* each row of its input, before it quantizes it */
    bool takes_codes; /* as its input; otherwise it and the bias are real values */
    size_t work;      /* that one multiply-add counts as */

    /** NULL, or what is done to each piece of a float row before it is kept. */
    void (*transform)(const q8_isa *isa, float *piece, size_t first, size_t count);

    size_t (*packed_bytes)(const q8_isa *isa, size_t n, size_t k);
    q8_packed *(*start)(void *memory, const q8_isa *isa, q8_dtype dtype, size_t n, size_t k);
    void (*pack_gathered_group)(q8_packed *packed, size_t group, const q8_packed *source,
                                const int32_t *indices, void *scratch);
    void (*unpack_rows)(const q8_packed *packed, size_t first, size_t count, void *out);

    q8_gemm_tuning (*tuning)(const q8_isa *isa);
    q8_gemm_blocking (*blocking_for)(const q8_isa *isa, size_t m, size_t k);
    size_t (*pack_input)(const q8_packed *weight, const q8_gemm_input *input, size_t columns,
                         void *block, float *row_scales);
    /** Ranges start and end at multiples of 16, or at the last column. */
    bool (*multiply)(const q8_packed *weight, const void *block, const q8_gemm_epilogue *epilogue,
                     size_t begin, size_t end, void *out, size_t out_stride, void *scratch);
} q8_weight_format;

/** By precision. */
extern const q8_weight_format *const q8_weight_formats[Q8_PRECISIONS];

extern const q8_weight_format q8_format_float32;

/** Fills a part of a float32 matrix from its row-major `values`. */
void q8_pack_floats(q8_packed *packed, q8_matrix_part part, const float *values);
