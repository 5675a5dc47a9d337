/* Values as tensors. */
#include <stdio.h>
#include <string.h>

#include "proto/formats/binary.h"
#include "proto/formats/scales.h"

/* The elements of a tensor in any of its forms, not yet converted. */
typedef struct {
    const q8_value *data;      /* NUMBERS or BINARY */
    const q8_element *element; /* NULL for JSON without "dtype" */
    q8_shape shape;
    bool takes_booleans; /* set beforehand */
} source;

bool q8_value_is_tensor(const q8_value *value)
{
    return value->kind == Q8_VALUE_NUMBERS || value->kind == Q8_VALUE_BINARY ||
           q8_value_member(value, "data");
}

bool q8_value_has_dtype(const q8_value *value)
{
    return value->kind == Q8_VALUE_BINARY || q8_value_member(value, "dtype");
}

/* Names the first thing in a list that keeps it from being an array of numbers. */
static q8_status refuse_list(const q8_value *list, q8_error *err)
{
    const q8_value *value = list;
    q8_shape position = {0};
    while (value->kind == Q8_VALUE_LIST && value->count && position.rank < Q8_MAX_RANK) {
        size_t i = 0;
        while (i + 1 < value->count && value->items[i].kind == Q8_VALUE_NUMBERS)
            i++;
        position.dims[position.rank++] = i;
        value = &value->items[i];
    }
    q8_value first;
    if (value->kind == Q8_VALUE_STRINGS && position.rank < Q8_MAX_RANK) {
        position.dims[position.rank++] = 0;
        first = (q8_value){.kind = Q8_VALUE_STRING, .string = value->strings->items[0]};
        value = &first;
    }
    q8_error_set(err, Q8_ETYPE, "element %s is %s; expected a number",
                 q8_shape_print(&position).text, q8_value_describe(value));
    return q8_value_explain(value->kind == Q8_VALUE_OBJECT ? list : value, err);
}

static q8_status find_elements(const q8_value *value, source *out, q8_error *err)
{
    out->data = value;
    out->element = NULL;
    if (value->kind == Q8_VALUE_NUMBERS)
        return q8_numbers_shape(value->numbers, &out->shape, err);
    if (value->kind == Q8_VALUE_LIST || value->kind == Q8_VALUE_STRINGS)
        return refuse_list(value, err);
    if (value->kind != Q8_VALUE_BINARY) {
        q8_error_set(err, Q8_ETYPE, "expected a number or an array of numbers, not %s",
                     q8_value_describe(value));
        return q8_value_explain(value, err);
    }
    out->element = value->binary->element;
    out->shape = value->binary->shape;
    if (out->takes_booleans && out->element == &q8_booleans)
        return Q8_OK;
    return q8_binary_check_type(value->binary, err);
}

static q8_status check_keys(const q8_value *object, q8_error *err)
{
    static const q8_word keys[] = {
        {"data", 0}, {"dtype", 1}, {"shape", 2}, {"scale", 3}, {"zero_point", 4}, {"axis", 5}, {0},
    };
    for (size_t i = 0; i < object->count; i++) {
        int key;
        if (q8_word_parse(keys, object->items[i].key, &key, err) != Q8_OK) {
            err->status = Q8_EUNKNOWN;
            q8_error_prefix(err, "unknown key in a tensor");
            return q8_value_explain(object, err);
        }
    }
    return Q8_OK;
}

static q8_status read_dtype(const q8_value *dtype, const q8_element **out, q8_error *err)
{
    if (dtype->kind != Q8_VALUE_STRING)
        return q8_fail(err, Q8_ETYPE, "expected a name such as \"int8\", not %s",
                       q8_value_describe(dtype));
    return q8_element_named(dtype->string, out, err);
}

/* Data is flat or nested to match. Nesting cannot show the axes after an empty one. */
static bool can_fill(const q8_shape *data, const q8_shape *shape)
{
    if (q8_shape_count(data) != q8_shape_count(shape))
        return false;
    q8_shape visible = *shape;
    if (q8_shape_count(data) == 0 && data->rank < shape->rank)
        visible.rank = data->rank;
    return data->rank <= 1 || q8_shape_equal(data, &visible);
}

static q8_status apply_shape(const q8_value *stated, source *out, q8_error *err)
{
    q8_shape shape;
    Q8_TRY_IN(q8_value_shape(stated, &shape, err), err, "shape");
    if (!can_fill(&out->shape, &shape))
        return q8_fail(err, Q8_ESHAPE,
                       "data has shape %s; expected the stated shape %s, or as many numbers, flat",
                       q8_shape_print(&out->shape).text, q8_shape_print(&shape).text);
    out->shape = shape;
    return Q8_OK;
}

static q8_status find_source(const q8_value *value, source *out, q8_error *err)
{
    if (value->kind != Q8_VALUE_OBJECT)
        return find_elements(value, out, err);
    Q8_TRY(check_keys(value, err));
    const q8_value *data = q8_value_member(value, "data");
    const q8_value *dtype = q8_value_member(value, "dtype");
    const q8_value *shape = q8_value_member(value, "shape");
    if (!data)
        return q8_fail(err, Q8_EMISSING, "a tensor written as an object needs \"data\"");
    Q8_TRY_IN(find_elements(data, out, err), err, "data");
    if (data->kind == Q8_VALUE_BINARY && (dtype || shape))
        return q8_fail(err, Q8_EINVAL, "binary data has a type and a shape of its own");
    if (dtype && read_dtype(dtype, &out->element, err) != Q8_OK)
        return q8_fail_in(err, "dtype");
    return shape ? apply_shape(shape, out, err) : Q8_OK;
}

bool q8_value_tensor_shape(const q8_value *value, q8_shape *shape)
{
    source found = {0};
    q8_error ignored;
    if (find_source(value, &found, &ignored) != Q8_OK)
        return false;
    *shape = found.shape;
    return true;
}

static q8_status convert(q8_passes *passes, const source *from, q8_dtype dtype, bool transpose,
                         const char *error_prefix, void **data, q8_error *err)
{
    q8_conversion how = {q8_element_of(dtype), from->shape, transpose, error_prefix};
    if (from->data->kind == Q8_VALUE_BINARY)
        return q8_binary_convert(passes, from->data->binary, &how, data, err);
    if (from->element && from->element->dtype == dtype)
        how.element = from->element; /* its range may be narrower */
    return q8_numbers_convert(passes, from->data->numbers, &how, data, err);
}

/* Learns the axis from parameters that have the tensor's rank and lie along one axis. */
static q8_status infer_axis(const q8_shape *shape, bool is_attached, q8_tensor *tensor,
                            q8_error *err)
{
    const size_t count = q8_shape_count(shape);
    const int rank = tensor->shape.rank;
    if (count == 0 && q8_tensor_count(tensor))
        return q8_fail(err, Q8_ESHAPE, "it is empty; expected one value, or one for each index");
    if (count <= 1 || (shape->rank == 1 && (rank > 1 || (rank == 1 && !is_attached))))
        return Q8_OK;
    int axis = 0;
    while (axis < shape->rank && shape->dims[axis] != count)
        axis++;
    if (shape->rank != rank || axis == rank)
        return q8_fail(err, Q8_ESHAPE,
                       "shape %s does not suit a tensor of shape %s; expected one value, or one "
                       "for each index of a single axis",
                       q8_shape_print(shape).text, q8_shape_print(&tensor->shape).text);
    if (tensor->qparams.axis != Q8_NO_AXIS && tensor->qparams.axis != axis)
        return q8_fail(err, Q8_ESHAPE, "shape %s lies along axis %d; expected axis %d",
                       q8_shape_print(shape).text, axis, tensor->qparams.axis);
    tensor->qparams.axis = axis;
    return Q8_OK;
}

/* One of a tensor's two parameters: a member of its object, or a tensor attached to it. */
typedef struct {
    const char *name;
    q8_dtype dtype;
    const q8_value *member, *attached;
} parameter;

static q8_status read_parameter(q8_passes *passes, parameter given, const char *tensor_prefix,
                                q8_tensor *tensor, q8_error *err)
{
    if (given.member && given.attached)
        return q8_fail(err, Q8_EINVAL, "it is given both in the tensor and beside it");
    const q8_value *value = given.member ? given.member : given.attached;
    if (q8_value_member(value, "scale") || q8_value_member(value, "zero_point"))
        return q8_fail(err, Q8_EINVAL, "a parameter cannot have parameters of its own");
    char error_prefix[256];
    snprintf(error_prefix, sizeof error_prefix, "%.200s%s%s", tensor_prefix ? tensor_prefix : "",
             tensor_prefix ? ": " : "", given.name);
    source from = {0};
    void *data = NULL;
    Q8_TRY(find_source(value, &from, err));
    Q8_TRY(infer_axis(&from.shape, given.attached != NULL, tensor, err));
    const q8_status status = convert(passes, &from, given.dtype, false, error_prefix, &data, err);
    if (status == Q8_ETYPE && given.dtype == Q8_INT32) {
        const q8_error cause = *err;
        return q8_fail(
            err, status,
            "%s; if zero points have fractions, send the floats (q - zero_point) * scale",
            cause.message);
    }
    Q8_TRY(status);
    q8_qparams *params = &tensor->qparams;
    if (given.dtype == Q8_INT32) {
        params->zero_point = data;
        params->zero_point_count = q8_shape_count(&from.shape);
        return Q8_OK;
    }
    params->scale = data;
    params->scale_count = q8_shape_count(&from.shape);
    return Q8_OK;
}

static q8_status check_count(const q8_tensor *tensor, const char *name, size_t count, q8_error *err)
{
    const int axis = tensor->qparams.axis;
    if (count > 1 && axis != Q8_NO_AXIS && count != tensor->shape.dims[axis])
        return q8_fail(err, Q8_ESHAPE, "%s has %zu values; expected 1, or %zu for axis %d of %s",
                       name, count, tensor->shape.dims[axis], axis,
                       q8_shape_print(&tensor->shape).text);
    return Q8_OK;
}

static q8_status read_axis(const q8_value *value, q8_tensor *tensor, q8_error *err)
{
    const int rank = tensor->shape.rank;
    int64_t axis = 0;
    if (rank == 0)
        return q8_fail(err, Q8_EINVAL, "a single number has no axis");
    Q8_TRY(q8_value_integer(value, -rank, rank - 1, &axis, err));
    tensor->qparams.axis = (int)(axis < 0 ? axis + rank : axis);
    return Q8_OK;
}

static q8_status read_qparams(q8_passes *passes, const q8_value *value, const char *error_prefix,
                              q8_tensor *tensor, q8_error *err)
{
    const parameter parameters[] = {
        {"scale", Q8_FLOAT32, q8_value_member(value, "scale"), value->scale},
        {"zero_point", Q8_INT32, q8_value_member(value, "zero_point"), value->zero_point},
    };
    const q8_value *axis = q8_value_member(value, "axis");
    if (tensor->dtype == Q8_FLOAT32 && (axis || parameters[0].member || parameters[1].member))
        return q8_fail(err, Q8_ETYPE,
                       "scale, zero_point and axis belong to integers, but this tensor holds "
                       "floats; give it a \"dtype\" such as \"int8\"");
    if (axis && read_axis(axis, tensor, err) != Q8_OK)
        return q8_fail_in(err, "axis");
    for (size_t i = 0; i < Q8_LENGTH(parameters); i++) {
        const bool is_given = parameters[i].member || parameters[i].attached;
        if (is_given && read_parameter(passes, parameters[i], error_prefix, tensor, err) != Q8_OK)
            return q8_fail_in(err, "%s", parameters[i].name);
    }
    Q8_TRY(check_count(tensor, "scale", tensor->qparams.scale_count, err));
    return check_count(tensor, "zero_point", tensor->qparams.zero_point_count, err);
}

q8_status q8_value_tensor(q8_passes *passes, const q8_value *value, q8_tensor_reading reading,
                          const char *error_prefix, q8_tensor *out, q8_error *err)
{
    source from = {.takes_booleans = reading.takes_booleans};
    Q8_TRY(find_source(value, &from, err));
    if (reading.transpose && from.shape.rank > 2)
        return q8_fail(err, Q8_ESHAPE, "only a matrix can be transposed, but the shape is %s",
                       q8_shape_print(&from.shape).text);
    const bool transpose = reading.transpose && from.shape.rank == 2;
    *out = (q8_tensor){.dtype = from.element ? from.element->dtype : reading.bare_dtype,
                       .shape = from.shape,
                       .qparams.axis = Q8_NO_AXIS};
    Q8_TRY(read_qparams(passes, value, error_prefix, out, err));
    if (q8_is_rotated_scale(value->scale))
        out->precision = Q8_PRECISION_ROTATED;
    if (transpose && q8_tensor_is_rotated(out))
        return q8_fail(err, Q8_EINVAL, "is rotated along its rows, so its layout is out_in");
    if (transpose) {
        out->shape = (q8_shape){2, {from.shape.dims[1], from.shape.dims[0]}};
        if (out->qparams.axis != Q8_NO_AXIS)
            out->qparams.axis = 1 - out->qparams.axis;
    }
    if (reading.will_be_packed && value->kind == Q8_VALUE_BINARY && out->dtype == Q8_FLOAT32 &&
        out->shape.rank == 2 && out->shape.dims[0] > 1 && q8_tensor_count(out) > Q8_SMALL_TENSOR) {
        const q8_conversion how = {q8_element_of(Q8_FLOAT32), from.shape, transpose, error_prefix};
        return q8_binary_defer(passes->arena, value->binary, &how, out, err);
    }
    Q8_TRY(convert(passes, &from, out->dtype, transpose, error_prefix, &out->data, err));
    return out->qparams.scale_count ? q8_settle_scales(passes, out, error_prefix, err) : Q8_OK;
}
