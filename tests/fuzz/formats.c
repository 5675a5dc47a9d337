/* Targets for the body formats. */
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "proto/formats/write.h"
#include "proto/json/decimal_quick.h"
#include "targets.h"

enum { MOST_SLICES = 4, MOST_PRINTED = 1 << 16 };

static q8_status convert(q8_passes *passes, const q8_value *value, q8_tensor_reading reading,
                         q8_tensor *out, q8_error *err)
{
    const q8_status status = q8_value_tensor(passes, value, reading, "value", out, err);
    const q8_status finished = q8_passes_finish(passes, status == Q8_OK ? err : &(q8_error){0});
    return status == Q8_OK ? finished : status;
}

/* Whatever was read must survive being printed and read again. */
static q8_status check_round_trip(q8_passes *passes, const q8_tensor *tensor, q8_error *err)
{
    q8_output out = {.arena = passes->arena};
    Q8_TRY(q8_write_json_tensor(passes, &out, tensor, err));
    Q8_TRY(q8_passes_finish(passes, err));
    const char *text = q8_output_join(&out, err);
    if (!text || strstr(text, "null"))
        return Q8_OK;
    q8_value value;
    q8_tensor back;
    q8_status status = q8_read_json_text(passes->arena, text, &value, err);
    if (status == Q8_OK)
        status = convert(passes, &value, (q8_tensor_reading){0}, &back, err);
    if (status == Q8_ETOOLARGE)
        return status;
    const size_t size = q8_tensor_bytes(tensor);
    if (status != Q8_OK || !q8_shape_equal(&back.shape, &tensor->shape) ||
        (size && memcmp(back.data, tensor->data, size) != 0))
        fuzz_fail("%.200s does not read back: %s", text, status ? err->message : "it differs");
    return Q8_OK;
}

static void use_as_tensor(q8_passes *passes, const q8_value *value)
{
    static const q8_tensor_reading readings[] = {{.bare_dtype = Q8_FLOAT32},
                                                 {.bare_dtype = Q8_INT32, .transpose = true}};
    for (size_t i = 0; i < Q8_LENGTH(readings); i++) {
        q8_error err;
        q8_tensor tensor;
        if (convert(passes, value, readings[i], &tensor, &err) != Q8_OK)
            continue;
        q8_shape foreseen;
        if (!q8_value_tensor_shape(value, &foreseen) || foreseen.rank != tensor.shape.rank ||
            q8_shape_count(&foreseen) != q8_tensor_count(&tensor))
            fuzz_fail("the shape %s was not foreseen", q8_shape_print(&tensor.shape).text);
        if (q8_shape_extent(&tensor.shape) <= MOST_PRINTED)
            check_round_trip(passes, &tensor, &err);
    }
}

/* Uses a value in every way; refusals are expected. Slices are followed to a `depth`. */
static void use(q8_passes *passes, q8_value value, int depth)
{
    q8_error err;
    q8_value_integer(&value, INT64_MIN, INT64_MAX, &(int64_t){0}, &err);
    q8_value_shape(&value, &(q8_shape){0}, &err);
    q8_value_strings(passes->arena, &value, &(q8_strings){0}, &err);
    q8_value_explain(&value, &(q8_error){.status = Q8_EINVAL});
    use_as_tensor(passes, &value);
    q8_value_attach_qparams(passes->arena, &value, &err);
    for (size_t i = 0; i < value.count; i++)
        use(passes, value.items[i], depth);
    q8_value slices;
    if (value.count || !depth || q8_value_list(passes->arena, &value, MOST_SLICES, &slices, &err))
        return;
    use(passes, slices, depth - 1);
}

static q8_status use_body(q8_passes *passes, q8_bytes input, q8_format format, q8_error *err)
{
    if (q8_sniff(input.data, input.size, input.size) != format)
        return q8_fail(err, Q8_EFORMAT, "this is for another target");
    q8_body body;
    Q8_TRY(q8_read_body(passes, input.data, input.size, &body, err));
    Q8_TRY(q8_passes_finish(passes, err));
    use(passes, body.root, 2);
    return Q8_OK;
}

/* Numbers are checked only when they are converted, so any will do. */
static bool is_same(const q8_value *value, json_t *node)
{
    if (value->kind == Q8_VALUE_STRING)
        return json_is_string(node) && strcmp(value->string, json_string_value(node)) == 0;
    if (value->kind == Q8_VALUE_BOOL)
        return json_is_boolean(node) && value->truth == json_is_true(node);
    if (value->kind == Q8_VALUE_NULL)
        return json_is_null(node);
    if (value->kind == Q8_VALUE_NUMBERS || value->kind == Q8_VALUE_STRINGS)
        return json_is_number(node) || json_is_array(node);
    const bool is_list = value->kind == Q8_VALUE_LIST;
    for (size_t i = 0; i < value->count; i++) {
        const q8_value *item = &value->items[i];
        if (!is_same(item, is_list ? json_array_get(node, i) : json_object_get(node, item->key)))
            return false;
    }
    return node && value->count == (is_list ? json_array_size(node) : json_object_size(node));
}

/* What jansson takes whole must be read in the same way, unless it is nested too deeply. */
q8_status fuzz_json(q8_passes *passes, q8_bytes input, q8_error *err)
{
    const q8_status status = use_body(passes, input, Q8_FORMAT_JSON, err);
    if (memchr(input.data, '\0', input.size))
        return status;
    json_t *tree =
        json_loadb(input.data, input.size, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, NULL);
    if (tree && status == Q8_EMALFORMED && !strstr(err->message, "depth"))
        fuzz_fail("valid JSON was refused: %s", err->message);
    q8_value value;
    if (tree && status == Q8_OK &&
        q8_read_json(passes, input.data, input.size, &value, err) == Q8_OK &&
        q8_passes_finish(passes, err) == Q8_OK && !is_same(&value, tree))
        fuzz_fail("valid JSON was misread");
    json_decref(tree);
    return status;
}

q8_status fuzz_npy(q8_passes *passes, q8_bytes input, q8_error *err)
{
    return use_body(passes, input, Q8_FORMAT_NPY, err);
}

q8_status fuzz_npz(q8_passes *passes, q8_bytes input, q8_error *err)
{
    return use_body(passes, input, Q8_FORMAT_NPZ, err);
}

q8_status fuzz_safetensors(q8_passes *passes, q8_bytes input, q8_error *err)
{
    return use_body(passes, input, Q8_FORMAT_SAFETENSORS, err);
}

/* The input is one number, read with room for the quick path. It must agree with strtof(). */
q8_status fuzz_numbers(q8_passes *passes, q8_bytes input, q8_error *err)
{
    const char *number = q8_copy(passes->arena, input.data, input.size, err);
    if (!number || !*number || number[strspn(number, "0123456789+-.eE")])
        return q8_fail(err, Q8_EINVAL, "this is not one number");
    const char *text = q8_sprintf(passes->arena, err, "[%s]%*s", number, Q8_QUICK_READ_BYTES, "");
    if (!text)
        return q8_failure(err);
    q8_value value;
    q8_tensor tensor;
    Q8_TRY(q8_read_json_text(passes->arena, text, &value, err));
    if (convert(passes, &value, (q8_tensor_reading){.bare_dtype = Q8_INT32}, &tensor, err) ==
            Q8_OK &&
        *(int32_t *)tensor.data != strtod(number, NULL))
        fuzz_fail("%s was read as %d", number, *(int32_t *)tensor.data);

    const q8_status status = convert(passes, &value, (q8_tensor_reading){0}, &tensor, err);
    q8_decimal decimal;
    const char *end = number + strlen(number);
    const bool is_valid = q8_decimal_read(number, end, &decimal) && decimal.end == end;
    const float expected = strtof(number, NULL);
    if (is_valid ? status != (isinf(expected) ? Q8_EOVERFLOW : Q8_OK) : status == Q8_OK)
        fuzz_fail("%s gave %s", number, q8_status_name(status));
    if (status == Q8_OK &&
        q8_load(tensor.data, sizeof expected) != q8_load(&expected, sizeof expected))
        fuzz_fail("%s was read as %a, not %a", number, *(float *)tensor.data, expected);
    return status;
}

q8_status fuzz_query(q8_passes *passes, q8_bytes input, q8_error *err)
{
    const char *text = q8_copy(passes->arena, input.data, input.size, err);
    if (!text)
        return q8_failure(err);
    q8_value query;
    Q8_TRY(q8_read_query(passes->arena, text, &query, err));
    use(passes, query, 2);
    return Q8_OK;
}

enum { LIMIT = 1 << 18 };

static q8_status check_inflated(void *context, q8_bytes start, size_t size, q8_error *err)
{
    (void)context, (void)start;
    return size <= LIMIT ? Q8_OK : q8_fail(err, Q8_ETOOLARGE, "this is past the limit");
}

q8_status fuzz_inflate(q8_passes *passes, q8_bytes input, q8_error *err)
{
    q8_bytes plain;
    Q8_TRY(q8_inflate(passes, input, (q8_size_limit){check_inflated, NULL}, &plain, err));
    Q8_TRY(q8_passes_finish(passes, err));
    if (plain.size > LIMIT)
        fuzz_fail("%zu bytes are past the limit", plain.size);
    return q8_copy(passes->arena, plain.data, plain.size, err) ? Q8_OK : q8_failure(err);
}
