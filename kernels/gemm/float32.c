/* The float32 weight format, around the vector table's multiply_floats(). */
#include <string.h>

#include "kernels/base/memory.h"
#include "kernels/gemm/packed.h"
#include "kernels/gemm/weight_format.h"

enum {
    HEADER_BYTES = 2 * Q8_ALIGNMENT,
    SLACK_BYTES = Q8_FLOAT_PANEL * sizeof(float),
    TILE_ROWS = 6, /* of every kernel */
    FEWEST_ROWS = 4 * TILE_ROWS,
    MAX_BLOCK_ROWS = 24 * TILE_ROWS,
    STRIP = Q8_PACK_GROUP, /* columns that are activated and converted while they are cached */
};
_Static_assert(sizeof(q8_packed) <= HEADER_BYTES, "the panels follow the header");

/* ---- Weights ---- */

static size_t packed_bytes(const q8_isa *isa, size_t n, size_t k)
{
    (void)isa;
    return q8_size_add(q8_size_mul(q8_size_mul(n, k), sizeof(float)), HEADER_BYTES + SLACK_BYTES);
}

/** One row of the weight: its values lie `stride` apart. */
typedef struct {
    float *values;
    size_t stride;
} weight_row;

static weight_row row_of(const q8_packed *packed, size_t row)
{
    const size_t first = row - row % Q8_FLOAT_PANEL;
    float *panel = (float *)((char *)packed + HEADER_BYTES) + first * packed->k;
    return (weight_row){panel + (row - first), q8_min(Q8_FLOAT_PANEL, packed->n - first)};
}

static q8_packed *start(void *memory, const q8_isa *isa, q8_dtype dtype, size_t n, size_t k)
{
    q8_packed *packed = memory;
    *packed = (q8_packed){isa, dtype, Q8_PRECISION_FLOAT32, .n = n, .k = k};
    memset((char *)memory + packed_bytes(isa, n, k) - SLACK_BYTES, 0, SLACK_BYTES);
    return packed;
}

static void copy_row(weight_row to, weight_row from, size_t count)
{
    for (size_t i = 0; i < count; i++)
        to.values[i * to.stride] = from.values[i * from.stride];
}

void q8_pack_floats(q8_packed *packed, q8_matrix_part part, const float *values)
{
    for (size_t i = 0; i < part.rows; i++) {
        weight_row to = row_of(packed, part.row + i);
        to.values += part.column * to.stride;
        copy_row(to, (weight_row){(float *)values + i * part.columns, 1}, part.columns);
    }
}

static void pack_gathered_group(q8_packed *packed, size_t group, const q8_packed *source,
                                const int32_t *indices, void *scratch)
{
    (void)scratch;
    for (size_t i = group * Q8_PACK_GROUP; i < q8_min((group + 1) * Q8_PACK_GROUP, packed->n); i++)
        copy_row(row_of(packed, i), row_of(source, (size_t)indices[i]), packed->k);
}

static void unpack_rows(const q8_packed *packed, size_t first, size_t count, void *out)
{
    for (size_t i = 0; packed->k && i < count; i++)
        copy_row((weight_row){(float *)out + i * packed->k, 1}, row_of(packed, first + i),
                 packed->k);
}

/* ---- Products ---- */

static q8_gemm_tuning tuning(const q8_isa *isa)
{
    const q8_gemm_tuning *int8 = q8_gemm_tuning_of(isa);
    return (q8_gemm_tuning){
        .block_codes = int8->block_codes / 2,
        .fewest_rows = FEWEST_ROWS,
        .multiply_adds_per_ns = isa->vector->float_multiply_adds_per_ns,
        .weights_per_ns = q8_max(1, int8->weights_per_ns / sizeof(float)),
    };
}

/* The kernels read the input where it lies, so a block only says where that is. */
typedef struct {
    const float *input;
    size_t rows;
} float_block;

static q8_gemm_blocking blocking_for(const q8_isa *isa, size_t m, size_t k)
{
    const size_t cached_rows = tuning(isa).block_codes / q8_max(k, 1);
    const size_t most_rows = q8_max(FEWEST_ROWS, q8_min(cached_rows, MAX_BLOCK_ROWS));
    const size_t all_rows = q8_max(m, 1);
    const size_t even_rows = q8_ceil_div(all_rows, q8_ceil_div(all_rows, most_rows));
    const size_t rows = q8_min(all_rows, q8_round_up(even_rows, TILE_ROWS));
    return (q8_gemm_blocking){rows, Q8_ALIGNMENT, rows * STRIP * sizeof(float)};
}

static size_t pack_input(const q8_packed *weight, const q8_gemm_input *input, size_t columns,
                         void *block, float *row_scales)
{
    (void)weight, (void)columns, (void)row_scales;
    *(float_block *)block = (float_block){input->data, input->rows};
    return 0;
}

static bool multiply(const q8_packed *weight, const void *block, const q8_gemm_epilogue *epilogue,
                     size_t begin, size_t end, void *out, size_t out_stride, void *scratch)
{
    const q8_vector_kernels *vector = weight->isa->vector;
    const float_block *rows = block;
    const bool gives_floats = epilogue->dtype == Q8_FLOAT32;
    for (size_t first = begin; first < end; first += STRIP) {
        const q8_float_product product = {
            .input = rows->input,
            .rows = rows->rows,
            .depth = weight->k,
            .panels = row_of(weight, first).values,
            .columns = q8_min(STRIP, end - first),
            .scale = epilogue->scale,
            .bias = epilogue->bias ? epilogue->bias + first : NULL,
            .out = gives_floats ? (float *)out + (first - begin) : scratch,
            .out_stride = gives_floats ? out_stride : STRIP,
        };
        vector->multiply_floats(&product);
        for (size_t row = 0; row < product.rows; row++) {
            float *values = product.out + row * product.out_stride;
            if (epilogue->activation != Q8_NO_ACTIVATION)
                vector->activate(epilogue->activation, values, product.columns, values);
            if (!gives_floats)
                vector->quantize(values, product.columns, epilogue->out_scale,
                                 epilogue->out_zero_point, epilogue->dtype,
                                 (char *)out + row * out_stride + (first - begin));
        }
    }
    return true;
}

const q8_weight_format q8_format_float32 = {
    .dtype = Q8_FLOAT32,
    .work = sizeof(float),
    .packed_bytes = packed_bytes,
    .start = start,
    .pack_gathered_group = pack_gathered_group,
    .unpack_rows = unpack_rows,
    .tuning = tuning,
    .blocking_for = blocking_for,
    .pack_input = pack_input,
    .multiply = multiply,
};
