/* The exact int8 GEMM: output = input · weightᵀ. Nothing here allocates. */
#pragma once

#include "kernels/gemm/instruction_set.h"

/* ---- Weights ---- */

/** Weights are packed in groups of this many rows (outputs); the last group may be short. */
enum { Q8_PACK_GROUP = 64 };

/** Bytes for an n-by-k matrix, saturating. Either size may be 0. */
size_t q8_packed_bytes(const q8_isa *isa, size_t n, size_t k);

/** Scratch bytes that the functions which fill a group need. */
size_t q8_pack_scratch_bytes(size_t k);

/**
 * Starts an int8 or uint8 matrix at `memory`, which is aligned to Q8_ALIGNMENT, and returns that
 * address. Fill each group once, in any order and on any threads, then call q8_packed_finish().
 * From then on the matrix is immutable.
 */
q8_packed *q8_packed_start(void *memory, const q8_isa *isa, q8_dtype dtype, size_t n, size_t k);

/** Fills a group from the whole row-major `matrix`. */
void q8_pack_group(q8_packed *packed, size_t group, const void *matrix, void *scratch);

/** The same from the group's own rows alone. */
void q8_pack_group_rows(q8_packed *packed, size_t group, const void *rows, void *scratch);

/**
 * The same for int8 from floats, by symmetric preparation with `*max_abs`, or with each row's own
 * if that is NULL; only then are the group's entries of `scales[n]` written. Returns false if a
 * value is not finite.
 */
bool q8_pack_float_group(q8_packed *packed, size_t group, const float *matrix, const float *max_abs,
                         float *scales, void *scratch);

/** The same where row i is row `indices[i]` of `source`; the caller has checked the indices. */
void q8_pack_gathered_group(q8_packed *packed, size_t group, const q8_packed *source,
                            const int32_t *indices, void *scratch);

void q8_packed_finish(q8_packed *packed);

size_t q8_packed_rows(const q8_packed *packed);
size_t q8_packed_depth(const q8_packed *packed);
size_t q8_packed_row_bytes(const q8_packed *packed); /* once unpacked */

/** Writes rows [first, first + count) as they were given, row-major. */
void q8_unpack_rows(const q8_packed *packed, size_t first, size_t count, void *out);

/* ---- Products ---- */

/** How an m-by-k input is cut into blocks of rows, each packed once and then multiplied. */
typedef struct {
    size_t block_rows;    /* at least 1; a block may have fewer */
    size_t block_bytes;   /* of one packed block; a multiple of Q8_ALIGNMENT, saturating */
    size_t scratch_bytes; /* for q8_gemm_multiply(); likewise */
} q8_gemm_blocking;

q8_gemm_blocking q8_gemm_blocking_for(const q8_isa *isa, size_t m, size_t k);

/** One block of input rows, each as long as the weight's depth. */
typedef struct {
    q8_dtype dtype; /* float32, int8 or uint8 */
    const void *data;
    size_t rows;
    q8_qparams qparams;   /* integers: for all rows or for each; zero points lie within the type */
    const float *max_abs; /* floats: the one m of all rows, or NULL for each row's own */
} q8_gemm_input;

/**
 * Packs a block for use with `weight` alone, over about `columns` of its outputs in all (a hint).
 * Floats are quantized on the way, and first rotated if the weight is; codes are taken as they are.
 * `row_scales`, unless NULL, receives each row's input scale.
 * Returns how many float rows were not finite: those have codes of 0 and a scale of NaN.
 */
size_t q8_gemm_pack_input(const q8_packed *weight, const q8_gemm_input *input, size_t columns,
                          void *block, float *row_scales);

/** The largest magnitude of a row of floats once it is rotated. */
float q8_rotated_max_abs(const q8_isa *isa, const float *row, size_t k);

/** Makes the codes that packing would make of such a row, and returns their scale. */
float q8_rotated_codes(const q8_isa *isa, const float *row, size_t k, int8_t *codes);

/** What becomes of each sum. Arrays are indexed by the weight's rows. */
typedef struct {
    q8_qparams weight_qparams;       /* zero points lie within the weight's type */
    const int32_t *accumulator_bias; /* or NULL; added exactly, whatever the output type */
    q8_dtype dtype;                  /* int32 uses none of the fields below */
    float scale;
    const float *bias; /* or NULL, and then nothing is added */
    q8_activation activation;
    float out_scale; /* these two for int8 and uint8 */
    int32_t out_zero_point;
} q8_gemm_epilogue;

/**
 * Computes columns [begin, end) for the rows of a packed block, which it only reads. Any range
 * works; one that starts at a multiple of Q8_PACK_GROUP is fastest. `out` is where column `begin`
 * of the first row goes, and rows are `out_stride` elements apart. Sums never wrap, whatever the
 * depth. Returns false if an int32 result does not fit.
 */
bool q8_gemm_multiply(const q8_packed *weight, const void *block, const q8_gemm_epilogue *epilogue,
                      size_t begin, size_t end, void *out, size_t out_stride, void *scratch);
