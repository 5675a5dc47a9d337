#include "proto/base/element.h"

#include <string.h>

static float float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static float from_bfloat16(uint16_t bits)
{
    return float_from_bits((uint32_t)bits << 16);
}

static float from_float16(uint16_t bits)
{
    enum { SMALLEST_NORMAL = 0x0400, NOT_FINITE = 0x7C00, REBIAS = (127 - 15) << 23 };
    const uint32_t magnitude = bits & 0x7FFFU;
    const uint32_t sign = (uint32_t)(bits & 0x8000U) << 16;
    if (magnitude < SMALLEST_NORMAL)
        return (float)magnitude * (sign ? -0x1p-24F : 0x1p-24F);
    const uint32_t rebias = magnitude < NOT_FINITE ? REBIAS : 2 * REBIAS;
    return float_from_bits(sign | ((magnitude << 13) + rebias));
}

#define DEFINE_WIDEN(name, stored_type, decode)                               \
    static void widen_##name(const char *elements, size_t count, double *out) \
    {                                                                         \
        for (size_t i = 0; i < count; i++) {                                  \
            stored_type stored;                                               \
            memcpy(&stored, elements + i * sizeof stored, sizeof stored);     \
            out[i] = (double)decode(stored);                                  \
        }                                                                     \
    }

DEFINE_WIDEN(float16, uint16_t, from_float16)
DEFINE_WIDEN(bfloat16, uint16_t, from_bfloat16)
DEFINE_WIDEN(float32, float, )
DEFINE_WIDEN(float64, double, )
DEFINE_WIDEN(bool, uint8_t, !!)
DEFINE_WIDEN(int8, int8_t, )
DEFINE_WIDEN(uint8, uint8_t, )
DEFINE_WIDEN(int16, int16_t, )
DEFINE_WIDEN(uint16, uint16_t, )
DEFINE_WIDEN(int32, int32_t, )
DEFINE_WIDEN(uint32, uint32_t, )
DEFINE_WIDEN(int64, int64_t, )
DEFINE_WIDEN(uint64, uint64_t, )

static const q8_element elements[] = {
    [Q8_FLOAT32] = {"float32", "f4", "F32", 4, Q8_FLOAT32, 0, 0, widen_float32},
    [Q8_INT8] = {"int8", "i1", "I8", 1, Q8_INT8, INT8_MIN, INT8_MAX, widen_int8},
    [Q8_UINT8] = {"uint8", "u1", "U8", 1, Q8_UINT8, 0, UINT8_MAX, widen_uint8},
    [Q8_INT32] = {"int32", "i4", "I32", 4, Q8_INT32, INT32_MIN, INT32_MAX, widen_int32},
    {"float16", "f2", "F16", 2, Q8_FLOAT32, 0, 0, widen_float16},
    {"bfloat16", "", "BF16", 2, Q8_FLOAT32, 0, 0, widen_bfloat16},
    {"float64", "f8", "F64", 8, Q8_FLOAT32, 0, 0, widen_float64},
    {"int16", "i2", "I16", 2, Q8_INT32, INT16_MIN, INT16_MAX, widen_int16},
    {"uint16", "u2", "U16", 2, Q8_INT32, 0, UINT16_MAX, widen_uint16},
    {"uint32", "u4", "U32", 4, Q8_INT32, 0, INT32_MAX, widen_uint32},
    {"int64", "i8", "I64", 8, Q8_INT32, INT32_MIN, INT32_MAX, widen_int64},
    {"uint64", "u8", "U64", 8, Q8_INT32, 0, INT32_MAX, widen_uint64},
};

const q8_element q8_booleans = {"bool", "b1", "BOOL", 1, Q8_FLOAT32, 0, 0, widen_bool};

const q8_element *q8_element_of(q8_dtype dtype)
{
    return &elements[dtype];
}

q8_status q8_element_named(const char *name, const q8_element **out, q8_error *err)
{
    for (const q8_word *word = q8_dtype_words; word->name; word++) {
        if (strcmp(word->name, name) == 0) {
            *out = &elements[word->value];
            return Q8_OK;
        }
    }
    q8_word words[Q8_LENGTH(elements) + 1] = {{0}};
    for (size_t i = 0; i < Q8_LENGTH(elements); i++)
        words[i] = (q8_word){elements[i].name, (int)i};
    int index = 0;
    Q8_TRY(q8_word_parse(words, name, &index, err));
    *out = &elements[index];
    return Q8_OK;
}

const q8_element *q8_element_from_npy(const char *code)
{
    for (size_t i = 0; *code && i < Q8_LENGTH(elements); i++)
        if (strcmp(elements[i].npy_code, code) == 0)
            return &elements[i];
    return strcmp(q8_booleans.npy_code, code) == 0 ? &q8_booleans : NULL;
}

const q8_element *q8_element_from_safetensors(const char *dtype)
{
    for (size_t i = 0; i < Q8_LENGTH(elements); i++)
        if (strcmp(elements[i].safetensors, dtype) == 0)
            return &elements[i];
    return strcmp(q8_booleans.safetensors, dtype) == 0 ? &q8_booleans : NULL;
}

void q8_error_at_element(q8_error *err, const q8_shape *shape, size_t index)
{
    q8_shape position = {.rank = shape->rank};
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        position.dims[axis] = index % shape->dims[axis];
        index /= shape->dims[axis];
    }
    if (shape->rank)
        q8_error_prefix(err, "element %s", q8_shape_print(&position).text);
}
