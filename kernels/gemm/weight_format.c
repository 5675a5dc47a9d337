#include "kernels/gemm/weight_format.h"

#include "kernels/gemm/packed.h"

static q8_gemm_tuning int8_tuning(const q8_isa *isa)
{
    return *q8_gemm_tuning_of(isa);
}

/* The transform multiplies a product by the length of its block, which the weight makes up for. */
static void rotate_weights(const q8_isa *isa, float *piece, size_t first, size_t count)
{
    const float factor = 1 / (float)q8_rotation_block(count);
    for (size_t i = 0; i < count; i++)
        piece[i] *= factor;
    isa->vector->rotate(piece, first, count, piece);
}

static q8_packed *start_rotated(void *memory, const q8_isa *isa, q8_dtype dtype, size_t n, size_t k)
{
    q8_packed *packed = q8_packed_start(memory, isa, dtype, n, k);
    packed->precision = Q8_PRECISION_ROTATED;
    return packed;
}

#define INT8_GEMM                                                                                  \
    .dtype = Q8_INT8, .quantizes = true, .work = 1, .packed_bytes = q8_packed_bytes,               \
    .pack_gathered_group = q8_pack_gathered_group, .unpack_rows = q8_unpack_codes,                 \
    .tuning = int8_tuning, .blocking_for = q8_gemm_blocking_for, .pack_input = q8_gemm_pack_input, \
    .multiply = q8_gemm_multiply

static const q8_weight_format int8 = {INT8_GEMM, .takes_codes = true, .start = q8_packed_start};
static const q8_weight_format rotated = {INT8_GEMM, .rotates = true, .transform = rotate_weights,
                                         .start = start_rotated};

const q8_weight_format *const q8_weight_formats[Q8_PRECISIONS] = {
    [Q8_PRECISION_INT8] = &int8,
    [Q8_PRECISION_ROTATED] = &rotated,
    [Q8_PRECISION_FLOAT32] = &q8_format_float32,
};

void q8_unpack_rows(const q8_packed *packed, size_t first, size_t count, void *out)
{
    q8_weight_formats[packed->precision]->unpack_rows(packed, first, count, out);
}

size_t q8_packed_row_bytes(const q8_packed *packed)
{
    return packed->k * q8_dtype_size(packed->dtype);
}
