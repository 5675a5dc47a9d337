#include "proto/formats/read.h"

#include "proto/base/bytes.h"
#include "proto/formats/binary.h"
#include "proto/formats/files.h"

/* A protocol buffer that starts with a small ir_version, and then another field of a model. */
static bool starts_like_onnx(const unsigned char *bytes)
{
    return bytes[0] == 0x08 && bytes[1] < 0x20 && bytes[2] &&
           strchr("\x12\x1A\x22\x28\x32\x3A\x42", bytes[2]);
}

q8_format q8_sniff(const void *start, size_t have, size_t size)
{
    if (q8_starts_with(start, have, Q8_NPY_MAGIC))
        return Q8_FORMAT_NPY;
    if (q8_starts_with(start, have, "PK\3\4") || q8_starts_with(start, have, "PK\5\6"))
        return Q8_FORMAT_NPZ;
    if (q8_min(have, size) < Q8_SAFETENSORS_LENGTH_BYTES)
        return Q8_FORMAT_JSON;
    /* Text never has the three zero bytes of such a length, however large `size` is. */
    const uint64_t header = q8_load(start, Q8_SAFETENSORS_LENGTH_BYTES);
    if (header >> 40 && starts_like_onnx(start))
        return Q8_FORMAT_ONNX;
    const bool fits = header && header >> 40 == 0 && header <= size - Q8_SAFETENSORS_LENGTH_BYTES;
    return fits ? Q8_FORMAT_SAFETENSORS : Q8_FORMAT_JSON;
}

static q8_status read_body(q8_passes *passes, const void *bytes, size_t size,
                           size_t max_header_values, q8_body *out, q8_error *err)
{
    const q8_bytes body = {bytes, size};
    *out = (q8_body){.format = q8_sniff(bytes, size, size), .metadata.kind = Q8_VALUE_OBJECT};
    switch (out->format) {
    case Q8_FORMAT_NPY:
        return q8_read_npy(passes->arena, body, &out->root, err);
    case Q8_FORMAT_NPZ:
        return q8_read_npz(passes, body, &out->root, err);
    case Q8_FORMAT_SAFETENSORS:
        return q8_read_safetensors(passes, body, max_header_values, out, err);
    case Q8_FORMAT_ONNX:
        return q8_fail(err, Q8_EFORMAT,
                       "this is an ONNX model; store it with PUT /v1/models/NAME, as curl -T does, "
                       "and then send tensors to /v1/models/NAME/infer");
    default:
        Q8_TRY(q8_refuse_foreign_body(body, err));
        return q8_read_json(passes, bytes, size, &out->root, err);
    }
}

q8_status q8_read_body(q8_passes *passes, const void *bytes, size_t size, q8_body *out,
                       q8_error *err)
{
    return read_body(passes, bytes, size, SIZE_MAX, out, err);
}

q8_status q8_read_call_body(q8_passes *passes, q8_bytes body, q8_body *out, q8_error *err)
{
    return read_body(passes, body.data, body.size, Q8_MAX_JSON_VALUES, out, err);
}

q8_status q8_read_raw(q8_arena *arena, const void *bytes, size_t size, const char *dtype,
                      const q8_shape *shape, q8_value *out, q8_error *err)
{
    q8_binary binary = {.shape = *shape, .data = size ? bytes : ""};
    Q8_TRY(q8_element_named(dtype, &binary.element, err));
    binary.type_name = binary.element->name;
    const q8_status status = q8_binary_value(arena, &binary, size, out, err);
    /* Raw bytes have no form to get wrong: it is the stated shape that does not match. */
    return status == Q8_EMALFORMED ? (err->status = Q8_ESHAPE) : status;
}

q8_status q8_raw_element_size(const char *dtype, size_t *size, q8_error *err)
{
    const q8_element *element = NULL;
    Q8_TRY(q8_element_named(dtype, &element, err));
    *size = element->size;
    return Q8_OK;
}

q8_status q8_fields_of_body(q8_arena *arena, const q8_body *body, const char *first_key,
                            q8_value *out, q8_error *err)
{
    if (body->root.kind == Q8_VALUE_OBJECT) {
        *out = body->root;
        return Q8_OK;
    }
    if (body->root.kind != Q8_VALUE_BINARY)
        return q8_fail(err, Q8_EINVAL, "the body is %s; expected an object such as {\"%s\": ...}",
                       q8_value_describe(&body->root), first_key);
    Q8_TRY(q8_fields_new(arena, 1, out, err));
    q8_fields_put(out, first_key, &body->root);
    return Q8_OK;
}

q8_status q8_fields_join(q8_arena *arena, const q8_value *first, const q8_value *second,
                         q8_value *out, q8_error *err)
{
    Q8_TRY(q8_fields_new(arena, first->count + second->count, out, err));
    for (size_t i = 0; i < first->count; i++)
        q8_fields_put(out, first->items[i].key, &first->items[i]);
    for (size_t i = 0; i < second->count; i++)
        q8_fields_put(out, second->items[i].key, &second->items[i]);
    return q8_value_attach_qparams(arena, out, err);
}
