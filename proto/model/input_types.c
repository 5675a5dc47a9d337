#include "proto/model/input_types.h"

#include <stdio.h>

#include "proto/base/element.h"

static size_t highest_tie(const q8_tensor_spec *spec)
{
    size_t highest = 0;
    for (int axis = 0; spec && axis < spec->shape.rank; axis++)
        highest = q8_max(highest, spec->ties[axis]);
    return highest;
}

void q8_write_input_type(q8_json *json, const char *name, const q8_tensor_spec *spec)
{
    q8_json_object(json, NULL);
    q8_json_string(json, "name", name);
    q8_json_string(json, "dtype", spec->declared_type);
    q8_json_shape(json, "shape", &spec->shape, 0);
    if (highest_tie(spec)) {
        q8_json_array(json, "ties");
        for (int axis = 0; axis < spec->shape.rank; axis++)
            q8_json_integer(json, NULL, spec->ties[axis]);
        q8_json_close(json);
    }
    q8_json_close(json);
}

static const char *text_member(const q8_value *object, const char *key)
{
    const q8_value *member = q8_value_member(object, key);
    return member && member->kind == Q8_VALUE_STRING ? member->string : "";
}

static q8_status read_ties(q8_arena *arena, const q8_value *ties, q8_tensor_spec *spec,
                           q8_error *err)
{
    q8_value list;
    Q8_TRY(q8_value_list(arena, ties, Q8_MAX_RANK, &list, err));
    if (list.count != (size_t)spec->shape.rank)
        return q8_fail(err, Q8_EINVAL, "expected a number for each axis");
    for (size_t axis = 0; axis < list.count; axis++) {
        int64_t tie = 0;
        Q8_TRY(q8_value_integer(&list.items[axis], 0, UINT16_MAX, &tie, err));
        spec->ties[axis] = (uint16_t)tie;
    }
    return Q8_OK;
}

static q8_status read_spec(q8_arena *arena, const q8_value *item, q8_slot *input, q8_error *err)
{
    const q8_value *shape = q8_value_member(item, "shape");
    if (!shape || strcmp(text_member(item, "name"), input->name) != 0)
        return q8_fail(err, Q8_EINVAL, "expected its name, dtype and shape");
    const q8_element *element = NULL;
    q8_value lengths;
    Q8_TRY(q8_element_named(text_member(item, "dtype"), &element, err));
    Q8_TRY(q8_value_list(arena, shape, Q8_MAX_RANK, &lengths, err));
    q8_tensor_spec spec = {
        element->dtype, {.rank = (int)lengths.count}, .declared_type = element->name};
    for (size_t axis = 0; axis < lengths.count; axis++) {
        int64_t length = 0;
        Q8_TRY(q8_value_integer(&lengths.items[axis], -1, INT32_MAX, &length, err));
        spec.shape.dims[axis] = length < 0 ? Q8_ANY_LENGTH : (size_t)length;
    }
    const q8_value *ties = q8_value_member(item, "ties");
    if (ties)
        Q8_TRY_IN(read_ties(arena, ties, &spec, err), err, "ties");
    input->spec = q8_copy(arena, &spec, sizeof spec, err);
    return input->spec ? Q8_OK : q8_failure(err);
}

q8_status q8_declare_inputs(q8_graph *graph, const char *json, q8_error *err)
{
    q8_value text;
    q8_value list;
    Q8_TRY(q8_read_json_text(graph->arena, json, &text, err));
    Q8_TRY(q8_value_list(graph->arena, &text, Q8_MAX_LIST, &list, err));
    size_t next = 0;
    for (q8_slot *slot = graph->slots; slot < graph->slots + graph->slot_count; slot++) {
        if (slot->kind != Q8_SLOT_INPUT)
            continue;
        const q8_value *item = next < list.count ? &list.items[next++] : NULL;
        Q8_TRY_IN(read_spec(graph->arena, item, slot, err), err, "the input '%.100s'", slot->name);
    }
    return Q8_OK;
}

/* As a description shows it. */
static q8_shape_text print_declared(const q8_shape *shape)
{
    q8_shape_text out = {"["};
    size_t length = 1;
    for (int axis = 0; axis < shape->rank && length < sizeof out.text; axis++)
        length += (size_t)snprintf(out.text + length, sizeof out.text - length, "%s%td",
                                   axis ? ", " : "", (ptrdiff_t)shape->dims[axis]);
    if (length < sizeof out.text)
        snprintf(out.text + length, sizeof out.text - length, "]");
    return out;
}

q8_status q8_check_declared(const q8_slot *input, const q8_tensor *given, q8_error *err)
{
    const q8_tensor_spec *spec = input->spec;
    bool fits = given->shape.rank == spec->shape.rank;
    bool is_open = false;
    for (int axis = 0; axis < spec->shape.rank; axis++) {
        const size_t length = spec->shape.dims[axis];
        is_open |= length == Q8_ANY_LENGTH;
        fits = fits && (length == Q8_ANY_LENGTH || length == given->shape.dims[axis]);
    }
    if (!fits)
        return q8_fail(err, Q8_ESHAPE, "%s: has shape %s; expected %s%s", input->name,
                       q8_shape_print(&given->shape).text, print_declared(&spec->shape).text,
                       is_open ? ", where -1 is any length" : "");
    if (spec->dtype != Q8_FLOAT32 &&
        (given->dtype != spec->dtype || !q8_tensor_is_plain_integer(given)))
        return q8_fail(err, Q8_ETYPE, "%s: is %s; expected %s, with no scale or zero point",
                       input->name, q8_dtype_name(given->dtype), spec->declared_type);
    return Q8_OK;
}

q8_status q8_check_ties(const q8_graph *graph, const q8_tensor *const *inputs, q8_arena *arena,
                        q8_error *err)
{
    size_t count = 0;
    for (size_t i = 0; i < graph->slot_count; i++)
        count = q8_max(count, highest_tie(graph->slots[i].spec));
    if (count == 0)
        return Q8_OK;
    struct {
        const char *name;
        int axis;
        size_t length;
    } *first = q8_alloc_zeroed(arena, count + 1, sizeof *first, err);
    Q8_TRY_ALLOC(first, err);
    for (size_t i = 0; i < graph->slot_count; i++) {
        const q8_slot *slot = &graph->slots[i];
        for (int axis = 0; q8_slot_is_declared(slot) && axis < slot->spec->shape.rank; axis++) {
            const size_t tie = slot->spec->ties[axis];
            const size_t length = inputs[i]->shape.dims[axis];
            if (!first[tie].name) {
                first[tie].name = slot->name;
                first[tie].axis = axis;
                first[tie].length = length;
            } else if (tie && length != first[tie].length) {
                return q8_fail(err, Q8_ESHAPE,
                               "%s: axis %d has the length %zu, but the model needs it to equal "
                               "axis %d of '%s', which has %zu",
                               slot->name, axis, length, first[tie].axis, first[tie].name,
                               first[tie].length);
            }
        }
    }
    return Q8_OK;
}
