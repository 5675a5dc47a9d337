#include "gemm_rig.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/base/memory.h"

enum { JUNK = 0xA5, MAX_ALLOCATIONS = 256, OUT_GAP = 3 };

extern const q8_gemm_kernel q8_gemm_simde_avx512, q8_gemm_simde_avx_vnni, q8_gemm_simde_avx512_vnni,
    q8_gemm_simde_amx;

static const q8_isa emulated[] = {
    {"avx512 through SIMDe", NULL, &q8_gemm_simde_avx512, &q8_vector_scalar},
    {"avx_vnni through SIMDe", NULL, &q8_gemm_simde_avx_vnni, &q8_vector_scalar},
    {"avx512_vnni through SIMDe", NULL, &q8_gemm_simde_avx512_vnni, &q8_vector_scalar},
    {"amx in plain C", NULL, &q8_gemm_simde_amx, &q8_vector_scalar},
};

static int usable_count(void)
{
    int count = 0;
    while (q8_isa_usable(count))
        count++;
    return count;
}

int tested_isa_count(void)
{
    /* One emulation inside another would only be slow. */
    return usable_count() + (getenv("QEMU_CPU") ? 0 : (int)Q8_LENGTH(emulated));
}

const q8_isa *tested_isa(int index)
{
    return index < usable_count() ? q8_isa_usable(index) : &emulated[index - usable_count()];
}

/* ---- Data ---- */

static void *allocations[MAX_ALLOCATIONS];
static size_t allocation_count;
static uint64_t random_state = 1;

void *rig_alloc(size_t bytes)
{
    void **slot = &allocations[allocation_count];
    if (allocation_count++ == MAX_ALLOCATIONS || posix_memalign(slot, Q8_ALIGNMENT, bytes))
        abort();
    return memset(*slot, JUNK, bytes);
}

void rig_release(void)
{
    while (allocation_count)
        free(allocations[--allocation_count]);
}

int32_t rig_between(int32_t least, int32_t most)
{
    const uint64_t choices = (uint64_t)((int64_t)most - least + 1);
    return (int32_t)(least + (int64_t)(next_random(&random_state) % choices));
}

static int32_t draw(spread kind)
{
    switch (kind) {
    case BELL:
        return rig_between(-43, 42) + rig_between(-43, 42) + rig_between(-42, 43);
    case SMALL:
        return rig_between(-30, 30);
    case EXTREME:
        return rig_between(0, 1) ? INT8_MAX : INT8_MIN;
    case SPIKY:
        return rig_between(0, 23) ? rig_between(-9, 9) : rig_between(0, 1) * 255 - 128;
    default:
        return rig_between(INT8_MIN, INT8_MAX);
    }
}

void *rig_codes(size_t count, q8_dtype dtype, spread kind)
{
    uint8_t *codes = rig_alloc(count);
    for (size_t i = 0; i < count; i++)
        codes[i] = (uint8_t)(draw(kind) + (dtype == Q8_UINT8 ? 128 : 0));
    return codes;
}

int8_t *rig_constant(size_t count, int8_t value)
{
    return memset(rig_alloc(count), value, count);
}

float *rig_floats(size_t count, float least, float most)
{
    float *values = rig_alloc(count * sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = least + (most - least) * ((float)rig_between(0, 1 << 24) * 0x1p-24F);
    return values;
}

q8_packed *rig_pack(const q8_isa *isa, q8_dtype dtype, const void *matrix, size_t n, size_t k)
{
    q8_packed *packed = q8_packed_start(rig_alloc(q8_packed_bytes(isa, n, k)), isa, dtype, n, k);
    void *scratch = rig_alloc(q8_pack_scratch_bytes(k));
    for (size_t group = q8_ceil_div(n, Q8_PACK_GROUP); group-- > 0;)
        q8_pack_group(packed, group, matrix, scratch);
    q8_packed_finish(packed);
    return packed;
}

product plain_product(size_t m, size_t k, size_t n, const int8_t *input, const int8_t *weights)
{
    return (product){
        .n = n,
        .k = k,
        .weight_dtype = Q8_INT8,
        .weights = weights,
        .input = {.dtype = Q8_INT8, .data = input, .rows = m},
        .epilogue = {.dtype = Q8_INT32},
        .end = n,
        .columns_hint = SIZE_MAX,
    };
}

/* ---- Products ---- */

typedef struct {
    char *values; /* rows are OUT_GAP elements apart, and nothing may be written there */
    size_t stride, pitch;
    float *row_scales;
    size_t not_finite;
    bool fits;
} outcome;

static outcome new_outcome(const product *test)
{
    const size_t stride = test->end - test->begin + OUT_GAP;
    const size_t pitch = stride * q8_dtype_size(test->epilogue.dtype);
    return (outcome){
        .values = rig_alloc(test->input.rows * pitch),
        .stride = stride,
        .pitch = pitch,
        .row_scales = rig_alloc(test->input.rows * sizeof(float)),
        .fits = true,
    };
}

static int32_t code_at(q8_dtype dtype, const void *codes, size_t index)
{
    return dtype == Q8_UINT8 ? ((const uint8_t *)codes)[index] : ((const int8_t *)codes)[index];
}

/** Writes a row's codes less their zero point, and returns its scale. */
static float naive_row(const product *test, size_t row, int32_t *centred)
{
    const q8_gemm_input *input = &test->input;
    if (input->dtype != Q8_FLOAT32) {
        for (size_t i = 0; i < test->k; i++)
            centred[i] = code_at(input->dtype, input->data, row * test->k + i) -
                         q8_zero_point_at(&input->qparams, row);
        return q8_scale_at(&input->qparams, row);
    }
    const float *values = (const float *)input->data + row * test->k;
    const float max_abs =
        input->max_abs ? *input->max_abs : q8_vector_scalar.max_abs(values, test->k);
    const q8_symmetric symmetric = q8_symmetric_for(max_abs);
    for (size_t i = 0; i < test->k; i++)
        centred[i] = isfinite(max_abs) ? (int32_t)rintf(values[i] * symmetric.multiplier) : 0;
    return isfinite(max_abs) ? symmetric.scale : NAN;
}

static bool naive_output(const product *test, const int32_t *centred, float input_scale,
                         size_t column, void *out)
{
    const q8_gemm_epilogue *spec = &test->epilogue;
    const int64_t zero_point = q8_zero_point_at(&spec->weight_qparams, column);
    int64_t sum = spec->accumulator_bias ? spec->accumulator_bias[column] : 0;
    for (size_t i = 0; i < test->k; i++)
        sum += centred[i] *
               (code_at(test->weight_dtype, test->weights, column * test->k + i) - zero_point);
    if (spec->dtype == Q8_INT32) {
        *(int32_t *)out = (int32_t)sum;
        return sum >= INT32_MIN && sum <= INT32_MAX;
    }

    float value =
        (float)sum * (spec->scale * input_scale * q8_scale_at(&spec->weight_qparams, column));
    if (spec->bias)
        value += spec->bias[column];
    q8_vector_scalar.activate(spec->activation, &value, 1, &value);
    if (spec->dtype == Q8_FLOAT32)
        *(float *)out = value;
    else
        q8_vector_scalar.quantize(&value, 1, spec->out_scale, spec->out_zero_point, spec->dtype,
                                  out);
    return true;
}

static outcome naive_product(const product *test)
{
    outcome result = new_outcome(test);
    int32_t *centred = rig_alloc(test->k * sizeof *centred);
    for (size_t row = 0; row < test->input.rows; row++) {
        const float scale = result.row_scales[row] = naive_row(test, row, centred);
        result.not_finite += isnan(scale) != 0;
        char *out = result.values + row * result.pitch;
        for (size_t column = test->begin; column < test->end; column++) {
            result.fits &= naive_output(test, centred, scale, column, out);
            out += q8_dtype_size(test->epilogue.dtype);
        }
    }
    return result;
}

static q8_gemm_input input_rows(const product *test, size_t first, size_t most)
{
    q8_gemm_input input = test->input;
    input.data = (const char *)input.data + first * test->k * q8_dtype_size(input.dtype);
    input.rows = q8_min(most, input.rows - first);
    if (input.qparams.scale_count > 1)
        input.qparams.scale += first;
    if (input.qparams.zero_point_count > 1)
        input.qparams.zero_point += first;
    return input;
}

static outcome real_product(const q8_isa *isa, const product *test)
{
    outcome result = new_outcome(test);
    const q8_packed *weight = rig_pack(isa, test->weight_dtype, test->weights, test->n, test->k);
    const q8_gemm_blocking blocking = q8_gemm_blocking_for(isa, test->input.rows, test->k);
    void *block = rig_alloc(blocking.block_bytes);
    void *scratch = rig_alloc(blocking.scratch_bytes);
    for (size_t row = 0; row < test->input.rows; row += blocking.block_rows) {
        const q8_gemm_input input = input_rows(test, row, blocking.block_rows);
        result.not_finite +=
            q8_gemm_pack_input(weight, &input, test->columns_hint, block, result.row_scales + row);
        result.fits &= q8_gemm_multiply(weight, block, &test->epilogue, test->begin, test->end,
                                        result.values + row * result.pitch, result.stride, scratch);
    }
    return result;
}

bool check_product(const q8_isa *isa, const product *test)
{
    const outcome expected = naive_product(test);
    const outcome actual = real_product(isa, test);
    const size_t rows = test->input.rows;
    const bool is_same =
        actual.fits == expected.fits && actual.not_finite == expected.not_finite &&
        !memcmp((char *)actual.row_scales, (char *)expected.row_scales, rows * sizeof(float)) &&
        (!expected.fits || !memcmp(actual.values, expected.values, rows * expected.pitch));
    ck_assert_msg(is_same, "%s differs at %zu x %zu x %zu, columns [%zu, %zu), %s to %s", isa->name,
                  rows, test->k, test->n, test->begin, test->end, q8_dtype_name(test->input.dtype),
                  q8_dtype_name(test->epilogue.dtype));
    return actual.fits;
}
