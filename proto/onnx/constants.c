/* Constants, and the nodes that only change a value's name or type. */
#include <math.h>

#include "proto/base/text.h"
#include "proto/onnx/node.h"

q8_onnx_value *q8_onnx_strings(q8_onnx_graph *g, const ProtobufCBinaryData *texts, size_t count)
{
    const q8_strings labels = {q8_onnx_alloc(g, count, sizeof(char *)), count};
    for (size_t i = 0; labels.items && i < count; i++) {
        const void *bytes = texts[i].len ? (const void *)texts[i].data : "";
        const char *text = q8_copy(g->passes->arena, bytes, texts[i].len, &g->error);
        if (!text || strlen(text) != texts[i].len || !q8_is_utf8(text))
            return q8_onnx_reject(g, "string %zu is not UTF-8 text", i);
        labels.items[i] = text;
    }
    return q8_onnx_new_value(g, &(q8_onnx_value){.kind = Q8_ONNX_STRINGS, .labels = labels});
}

/* The elements of a tensor that lists them. Types narrower than their list are its low bytes. */
static q8_bytes listed_elements(q8_onnx_graph *g, const Q8Onnx__Tensor *fields,
                                const q8_element *type)
{
    const bool is_float = q8_onnx_is_float_type(type);
    if (is_float && type->size == sizeof(float))
        return (q8_bytes){fields->floats, fields->n_floats * sizeof(float)};
    if (is_float && type->size == sizeof(double))
        return (q8_bytes){fields->doubles, fields->n_doubles * sizeof(double)};
    if (type->size == sizeof(int64_t) && type->min < 0)
        return (q8_bytes){fields->int64s, fields->n_int64s * sizeof(int64_t)};
    const bool is_wide = type->size >= sizeof(uint32_t) && type->min == 0;
    const size_t count = is_wide ? fields->n_uint64s : fields->n_int32s;
    char *data = q8_onnx_alloc(g, count, type->size);
    for (size_t i = 0; data && i < count; i++)
        memcpy(data + i * type->size,
               is_wide ? (const void *)&fields->uint64s[i] : &fields->int32s[i], type->size);
    return (q8_bytes){data, count * type->size};
}

q8_onnx_value *q8_onnx_load_tensor(q8_onnx_graph *g, const q8_onnx_tensor *tensor,
                                   const q8_bytes *external)
{
    const Q8Onnx__Tensor *fields = tensor->fields;
    const q8_element *type = q8_onnx_element(fields->type);
    if (fields->type == Q8_ONNX_STRING_CODE)
        return q8_onnx_strings(g, fields->texts, fields->n_texts);
    if (!type)
        return q8_onnx_new_value(g, &(q8_onnx_value){.kind = Q8_ONNX_UNAVAILABLE});
    if (fields->n_dims > Q8_MAX_RANK)
        return q8_onnx_refuse(g, "it has more than %d axes", Q8_MAX_RANK);
    if (fields->is_external && !external)
        return q8_onnx_refuse(g, "only an initializer can have external data");
    q8_shape shape = {.rank = (int)fields->n_dims};
    for (int axis = 0; axis < shape.rank; axis++) {
        if (fields->dims[axis] < 0 || fields->dims[axis] > INT32_MAX)
            return q8_onnx_reject(g, "axis %d has a length outside 0 to %d", axis, INT32_MAX);
        shape.dims[axis] = (size_t)fields->dims[axis];
    }
    const q8_bytes data = external           ? *external
                          : tensor->raw.data ? tensor->raw
                                             : listed_elements(g, fields, type);
    if (data.size != q8_size_mul(q8_shape_count(&shape), type->size))
        return q8_onnx_reject(g, "its %zu bytes are not %s of shape %s", data.size, type->name,
                              q8_shape_print(&shape).text);
    return q8_onnx_constant(g, type, &shape, data.size ? data.data : "");
}

/* NULL if the attribute is absent. */
static q8_onnx_value *tensor_attribute(const q8_onnx_node *n)
{
    q8_onnx_graph *g = n->g;
    const Q8Onnx__Attribute *found = q8_onnx_attribute(n, "value", Q8_ONNX_TENSOR_ATTRIBUTE);
    q8_onnx_tensor tensor;
    if (!found ||
        q8_onnx_read_tensor(g->passes->arena, (q8_bytes){found->tensor.data, found->tensor.len},
                            &tensor, &g->error) != Q8_OK)
        return NULL;
    return q8_onnx_load_tensor(g, &tensor, NULL);
}

q8_onnx_value *q8_onnx_op_constant(const q8_onnx_node *n)
{
    if (n->fields->n_attributes != 1)
        return q8_onnx_reject(n->g, "it must have one attribute");
    const char *name = n->fields->attributes[0]->name;
    if (strcmp(name, "value_float") == 0)
        return q8_onnx_float(n->g, q8_onnx_float_or(n, name, 0));
    if (strcmp(name, "value_int") == 0) {
        q8_onnx_value *value = q8_onnx_integer(n->g, q8_onnx_int_or(n, name, 0));
        if (value)
            value->has_symbols = false; /* whatever it looks like */
        return value;
    }
    q8_onnx_value *value = strcmp(name, "value_floats") == 0 ? q8_onnx_floats_of(n, name)
                           : strcmp(name, "value_ints") == 0 ? q8_onnx_ints_of(n, name)
                                                             : tensor_attribute(n);
    return value ? value : q8_onnx_refuse(n->g, "it is empty");
}

q8_onnx_value *q8_onnx_filled(q8_onnx_graph *g, const q8_onnx_value *element, const q8_shape *shape)
{
    const size_t count = q8_shape_count(shape);
    if (q8_onnx_has_failed(g) || q8_shape_extent(shape) > Q8_ONNX_MAX_VECTOR)
        return q8_onnx_refuse(g, "it would make a constant of a varying size, or of over %d values",
                              Q8_ONNX_MAX_VECTOR);
    const size_t size = element->type->size;
    char *data = q8_onnx_alloc(g, count, size);
    for (size_t i = 0; data && i < count; i++)
        memcpy(data + i * size, element->data, size);
    return q8_onnx_constant(g, element->type, shape, data);
}

q8_onnx_value *q8_onnx_op_constant_of_shape(const q8_onnx_node *n)
{
    q8_onnx_list lengths;
    if (!q8_onnx_read_list(n->g, n->in[0], "the shape", &lengths))
        return NULL;
    const q8_onnx_value *element =
        n->fields->n_attributes ? tensor_attribute(n) : q8_onnx_float(n->g, 0);
    if (!q8_onnx_is_constant(element) || q8_onnx_count(element) != 1 || lengths.count > Q8_MAX_RANK)
        return q8_onnx_refuse(n->g, "it needs one number, and at most %d axes", Q8_MAX_RANK);
    q8_shape shape = {.rank = (int)lengths.count};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = (size_t)lengths.items[axis];
    return q8_onnx_filled(n->g, element, &shape);
}

/* ---- Types ---- */

static bool is_at_hand(const q8_onnx_value *x)
{
    return q8_onnx_is_constant(x) && !x->has_symbols && q8_onnx_count(x) <= Q8_ONNX_MAX_VECTOR;
}

q8_onnx_value *q8_onnx_to_floats(q8_onnx_graph *g, q8_onnx_value *x)
{
    if (q8_onnx_has_failed(g) || q8_onnx_is_float(x))
        return x;
    if (!is_at_hand(x)) {
        /* Codes that a step made carry a scale, which a cast does not apply. */
        if (q8_onnx_is_codes(x) && x->op)
            return q8_onnx_refuse(g, "it casts quantized values without dequantizing them");
        return q8_onnx_step(g, "sum", x, NULL);
    }
    float *data = q8_onnx_alloc(g, q8_onnx_count(x), sizeof *data);
    for (size_t i = 0; data && i < q8_onnx_count(x); i++)
        data[i] = (float)q8_onnx_number(x, i);
    return q8_onnx_constant(g, q8_element_of(Q8_FLOAT32), &x->shape, data);
}

/* 0 for a zero, and 1 for all else. The two factors take the least float past 1. */
static q8_onnx_value *to_booleans(q8_onnx_graph *g, q8_onnx_value *x)
{
    q8_onnx_value *size = q8_onnx_step(g, "abs", q8_onnx_to_floats(g, x), NULL);
    size = q8_onnx_apply(g, "multiply", q8_onnx_apply(g, "multiply", size, 0x1p75), 0x1p75);
    q8_onnx_value *truth =
        q8_onnx_replace(g, q8_onnx_clip(g, size, -INFINITY, 1), NAN, q8_onnx_float(g, 1));
    if (truth)
        truth->type = &q8_booleans;
    return truth;
}

static q8_onnx_value *to_integers(q8_onnx_graph *g, q8_onnx_value *x, const q8_element *type)
{
    /* What is not constant is int32, or a length. */
    const bool holds_int32 = type->min == INT32_MIN;
    if (!is_at_hand(x) && holds_int32 && x->type->dtype == Q8_INT32)
        return x;
    if (!is_at_hand(x))
        return q8_onnx_refuse(g, "a cast from %s to %s is not supported", x->type->name,
                              type->name);
    char *data = q8_onnx_alloc(g, q8_onnx_count(x), type->size);
    for (size_t i = 0; data && i < q8_onnx_count(x); i++) {
        const double number = trunc(q8_onnx_number(x, i));
        if (!(number >= type->min && number <= type->max))
            return q8_onnx_refuse(g, "%g is too large for a cast to %s", number, type->name);
        const int64_t whole = (int64_t)number;
        memcpy(data + i * type->size, &whole, type->size);
    }
    return q8_onnx_constant(g, type, &x->shape, data);
}

q8_onnx_value *q8_onnx_op_cast(const q8_onnx_node *n)
{
    q8_onnx_graph *g = n->g;
    q8_onnx_value *x = n->in[0];
    const int64_t code = q8_onnx_int_or(n, "to", 0);
    const q8_element *type = q8_onnx_element(code);
    const bool is_to_floats = q8_onnx_is_float_type(type) && type->size >= sizeof(float);
    if (x->kind == Q8_ONNX_CLASS || (x->kind == Q8_ONNX_DYNAMIC_PRODUCT && is_to_floats))
        return x;
    if (!q8_onnx_need_tensor(g, x) || type == x->type)
        return x;
    if (is_to_floats)
        return q8_onnx_to_floats(g, x);
    if (type == &q8_booleans)
        return to_booleans(g, x);
    if (!type || q8_onnx_is_float_type(type))
        return q8_onnx_refuse(g, "a cast to %s is not supported", type ? type->name : "this type");
    return to_integers(g, x, type);
}

q8_onnx_value *q8_onnx_op_identity(const q8_onnx_node *n)
{
    return n->in[0];
}

q8_onnx_value *q8_onnx_op_dropout(const q8_onnx_node *n)
{
    const q8_onnx_value *is_training = n->in[2];
    if (is_training && (!q8_onnx_is_constant(is_training) || q8_onnx_count(is_training) != 1 ||
                        q8_onnx_number(is_training, 0) != 0))
        return q8_onnx_refuse(n->g, "it may be in training mode; call model.eval() before export");
    return n->in[0];
}
