#include "proto/onnx/node.h"

#include <inttypes.h>

/* Before 7, broadcasting and training were attributes. A later opset could change any meaning. */
enum { FIRST_OPSET = 7, LAST_OPSET = 29, MAX_ATTRIBUTES = 16 };

bool q8_onnx_is_among(const char *word, const char *words)
{
    while (words && *words) {
        const size_t length = strcspn(words, " ");
        if (strncmp(word, words, length) == 0 && !word[length])
            return true;
        words += length + (words[length] == ' ');
    }
    return false;
}

/* ---- Attributes ---- */

const Q8Onnx__Attribute *q8_onnx_attribute(const q8_onnx_node *n, const char *name,
                                           q8_onnx_attribute_kind kind)
{
    for (size_t i = 0; i < n->fields->n_attributes; i++) {
        const Q8Onnx__Attribute *found = n->fields->attributes[i];
        if (strcmp(found->name, name) != 0)
            continue;
        if (found->kind != (int32_t)kind)
            return q8_onnx_reject(n->g, "the attribute '%s' has the wrong type", name);
        return found;
    }
    return NULL;
}

int64_t q8_onnx_int_or(const q8_onnx_node *n, const char *name, int64_t absent)
{
    const Q8Onnx__Attribute *found = q8_onnx_attribute(n, name, Q8_ONNX_INT_ATTRIBUTE);
    return found ? found->integer : absent;
}

float q8_onnx_float_or(const q8_onnx_node *n, const char *name, float absent)
{
    const Q8Onnx__Attribute *found = q8_onnx_attribute(n, name, Q8_ONNX_FLOAT_ATTRIBUTE);
    return found ? found->number : absent;
}

const char *q8_onnx_string_or(const q8_onnx_node *n, const char *name, const char *absent)
{
    const Q8Onnx__Attribute *found = q8_onnx_attribute(n, name, Q8_ONNX_STRING_ATTRIBUTE);
    return found ? found->text : absent;
}

q8_onnx_value *q8_onnx_floats_of(const q8_onnx_node *n, const char *name)
{
    const Q8Onnx__Attribute *found = q8_onnx_attribute(n, name, Q8_ONNX_FLOATS_ATTRIBUTE);
    return found && found->n_numbers ? q8_onnx_floats(n->g, found->numbers, found->n_numbers)
                                     : NULL;
}

q8_onnx_value *q8_onnx_ints_of(const q8_onnx_node *n, const char *name)
{
    const Q8Onnx__Attribute *found = q8_onnx_attribute(n, name, Q8_ONNX_INTS_ATTRIBUTE);
    if (!found)
        return NULL;
    if (found->n_integers > INT32_MAX)
        return q8_onnx_refuse(n->g, "'%s' has more than %d numbers", name, INT32_MAX);
    return q8_onnx_constant(n->g, q8_element_from_safetensors("I64"),
                            &(q8_shape){1, {found->n_integers}},
                            found->integers ? (const void *)found->integers : "");
}

bool q8_onnx_list_of(const q8_onnx_node *n, const char *name, size_t input, q8_onnx_list *list)
{
    const q8_onnx_value *value = n->in[input] ? n->in[input] : q8_onnx_ints_of(n, name);
    list->count = 0;
    if (value && value->has_symbols)
        q8_onnx_set_failure(n->g, Q8_EFORMAT, "%s has a length that requests decide", name);
    return value ? q8_onnx_read_list(n->g, value, name, list) : !q8_onnx_has_failed(n->g);
}

/* ---- Checks ---- */

static const char *describe(q8_onnx_kind kind)
{
    switch (kind) {
    case Q8_ONNX_STRINGS:
        return "holds strings, which are supported only as the labels of a classifier";
    case Q8_ONNX_CLASS:
    case Q8_ONNX_CLASS_SCORES:
        return "is a predicted label or a map of classes, which can only be an output";
    case Q8_ONNX_TABLE_CODES:
        return "holds codes from a table, which only DequantizeLinear can take";
    case Q8_ONNX_UNAVAILABLE:
        return "is a further output of its node, or has an element type, that is not supported";
    default:
        return "comes from DynamicQuantizeLinear, which is supported only before MatMulInteger, "
               "Cast and Mul, as quantize_dynamic writes them";
    }
}

bool q8_onnx_need_tensor(q8_onnx_graph *g, const q8_onnx_value *value)
{
    if (value && !q8_onnx_is_tensor(value))
        q8_onnx_set_failure(g, Q8_EFORMAT, "'%.100s' %s", value->name, describe(value->kind));
    return !q8_onnx_has_failed(g);
}

bool q8_onnx_need_floats(q8_onnx_graph *g, const q8_onnx_value *value)
{
    if (q8_onnx_need_tensor(g, value) && value && !q8_onnx_is_float(value))
        q8_onnx_set_failure(g, Q8_EFORMAT, "'%.100s' is %s, and only floats are supported here",
                            value->name, value->type->name);
    return !q8_onnx_has_failed(g);
}

static void check_inputs(const q8_onnx_node *n)
{
    const q8_onnx_operator *entry = n->entry;
    const bool is_list = entry->most_inputs > Q8_ONNX_MAX_INPUTS;
    if (n->count < entry->least_inputs || n->count > entry->most_inputs)
        q8_onnx_set_failure(n->g, Q8_EFORMAT, "it has %zu inputs; expected %d to %d", n->count,
                            entry->least_inputs, entry->most_inputs);
    for (size_t i = 0; i < n->count; i++) {
        if (!n->in[i] && (is_list || i < entry->least_inputs))
            q8_onnx_set_failure(n->g, Q8_EMALFORMED, "input %zu is missing", i);
        if (entry->takes == Q8_ONNX_TAKES_FLOATS ||
            (entry->takes == Q8_ONNX_TAKES_FLOATS_FIRST && i == 0))
            q8_onnx_need_floats(n->g, n->in[i]);
        else if (entry->takes != Q8_ONNX_TAKES_ANYTHING)
            q8_onnx_need_tensor(n->g, n->in[i]);
    }
}

q8_onnx_value *q8_onnx_translate_node(const q8_onnx_node *n)
{
    const q8_onnx_operator *entry = n->entry;
    const bool needs_opset = q8_onnx_domain_named(n->fields->domain) == Q8_ONNX_STANDARD &&
                             entry->translate != q8_onnx_op_identity;
    if (needs_opset && n->opset == 0)
        return q8_onnx_refuse(n->g, "the file names no opset, so it may be cut off");
    if (needs_opset && (n->opset < FIRST_OPSET || n->opset > LAST_OPSET))
        return q8_onnx_refuse(n->g,
                              "the file has opset %" PRId64 "; export it with one from %d to %d",
                              n->opset, FIRST_OPSET, LAST_OPSET);
    if (n->fields->n_attributes > MAX_ATTRIBUTES || n->fields->n_outputs == 0)
        return q8_onnx_reject(n->g, "it has too many attributes, or no output");
    for (size_t i = 0; i < n->fields->n_attributes; i++) {
        const char *name = n->fields->attributes[i]->name;
        if (!q8_onnx_is_among(name, entry->attributes))
            return q8_onnx_refuse(n->g, "the attribute '%.100s' is not supported", name);
    }
    check_inputs(n);
    q8_onnx_value *result = q8_onnx_has_failed(n->g) ? NULL : entry->translate(n);
    return q8_onnx_has_failed(n->g) ? NULL : result;
}
