#include "proto/onnx/graph.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "kernels/ops/table.h"

void q8_onnx_set_failure(q8_onnx_graph *g, q8_status status, const char *format, ...)
{
    if (q8_onnx_has_failed(g))
        return;
    va_list arguments;
    va_start(arguments, format);
    char message[sizeof g->error.message];
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    q8_error_set(&g->error, status, "%s", message);
}

void q8_onnx_warn(q8_onnx_graph *g, const char *sentence)
{
    if (!q8_onnx_has_failed(g))
        q8_notes_warn(g->passes->arena, &g->notes, sentence, &g->error);
}

void *q8_onnx_alloc(q8_onnx_graph *g, size_t count, size_t size)
{
    return q8_onnx_has_failed(g) ? NULL : q8_alloc_zeroed(g->passes->arena, count, size, &g->error);
}

/* ---- Lengths ---- */

size_t q8_onnx_new_symbol(q8_onnx_graph *g)
{
    size_t *lengths = q8_onnx_has_failed(g)
                          ? NULL
                          : q8_grow(g->passes->arena, g->lengths, g->symbol_count,
                                    &g->symbol_capacity, sizeof *lengths, &g->error);
    if (!lengths)
        return 1;
    g->lengths = lengths;
    lengths[g->symbol_count] = 0;
    return Q8_ONNX_FIRST_SYMBOL + g->symbol_count++;
}

static bool settle_lengths(q8_onnx_graph *g, size_t a, size_t b)
{
    const size_t least = q8_min(a, b);
    size_t most = q8_max(a, b);
    if (q8_onnx_is_symbol(least))
        return !q8_onnx_has_failed(g);
    if (q8_onnx_is_symbol(most)) {
        size_t *allowed = &g->lengths[most - Q8_ONNX_FIRST_SYMBOL];
        most = *allowed = *allowed ? *allowed : least;
    }
    if (most != least)
        q8_onnx_set_failure(g, Q8_EMALFORMED, "the lengths %zu and %zu should be equal", least,
                            most);
    return !q8_onnx_has_failed(g);
}

bool q8_onnx_match_lengths(q8_onnx_graph *g, size_t a, size_t b)
{
    const size_t least = q8_min(a, b);
    const size_t most = q8_max(a, b);
    const bool is_computed =
        q8_onnx_is_symbol(most) && most - Q8_ONNX_FIRST_SYMBOL >= g->input_symbols;
    if (is_computed && least > 1 && !q8_onnx_is_symbol(least))
        q8_onnx_set_failure(g, Q8_EFORMAT,
                            "it needs a length of %zu, but gets one that is computed from dynamic "
                            "axes; give those axes fixed lengths when you export the model",
                            least);
    return settle_lengths(g, a, b);
}

size_t q8_onnx_length_of(q8_onnx_graph *g, const q8_shape *shape, int begin, int end)
{
    size_t product = 1;
    for (int axis = begin; axis < end; axis++) {
        const size_t length = shape->dims[axis];
        if (product == 1 || length == 1)
            product *= length;
        else if (q8_onnx_is_symbol(product) || q8_onnx_is_symbol(length))
            return q8_onnx_new_symbol(g);
        else if ((product *= length) > INT32_MAX) {
            q8_onnx_set_failure(g, Q8_EFORMAT, "an axis would be longer than %d", INT32_MAX);
            return 1;
        }
    }
    return product;
}

static size_t length_from_end(const q8_shape *shape, int place)
{
    return place <= shape->rank ? shape->dims[shape->rank - place] : 1;
}

bool q8_onnx_broadcast(q8_onnx_graph *g, const q8_shape *a, const q8_shape *b, q8_shape *out)
{
    *out = (q8_shape){.rank = a->rank > b->rank ? a->rank : b->rank};
    for (int place = 1; place <= out->rank; place++) {
        const size_t least = q8_min(length_from_end(a, place), length_from_end(b, place));
        const size_t most = q8_max(length_from_end(a, place), length_from_end(b, place));
        size_t *length = &out->dims[out->rank - place];
        if (least == 1 || least == most)
            *length = most;
        else if (most == 1)
            *length = 0;
        else if (q8_onnx_is_symbol(least))
            *length = q8_onnx_new_symbol(g);
        else if (settle_lengths(g, least, most))
            *length = least;
    }
    return !q8_onnx_has_failed(g);
}

int q8_onnx_axis(q8_onnx_graph *g, int64_t axis, int rank)
{
    if (axis >= -rank && axis < rank)
        return (int)(axis < 0 ? axis + rank : axis);
    q8_onnx_set_failure(g, Q8_EMALFORMED, "there is no axis %" PRId64 " among %d", axis, rank);
    return 0;
}

/* ---- Constants ---- */

q8_onnx_value *q8_onnx_new_value(q8_onnx_graph *g, const q8_onnx_value *fields)
{
    q8_onnx_value *value = q8_onnx_alloc(g, 1, sizeof *value);
    if (value)
        *value = *fields;
    return value;
}

q8_onnx_value *q8_onnx_constant(q8_onnx_graph *g, const q8_element *type, const q8_shape *shape,
                                const void *data)
{
    return q8_onnx_new_value(g, &(q8_onnx_value){.type = type, .shape = *shape, .data = data});
}

q8_onnx_value *q8_onnx_floats(q8_onnx_graph *g, const float *numbers, size_t count)
{
    if (count > INT32_MAX)
        return q8_onnx_refuse(g, "a list has more than %d numbers", INT32_MAX);
    return q8_onnx_constant(g, q8_element_of(Q8_FLOAT32), &(q8_shape){1, {count}}, numbers);
}

q8_onnx_value *q8_onnx_float(q8_onnx_graph *g, double number)
{
    float *data = q8_onnx_alloc(g, 1, sizeof *data);
    if (data)
        *data = (float)number;
    return q8_onnx_constant(g, q8_element_of(Q8_FLOAT32), &(q8_shape){0}, data);
}

q8_onnx_value *q8_onnx_integers(q8_onnx_graph *g, const q8_onnx_list *list, int rank)
{
    int64_t *data = q8_onnx_alloc(g, list->count, sizeof *data);
    q8_onnx_value *value = q8_onnx_constant(g, q8_element_from_safetensors("I64"),
                                            &(q8_shape){rank, {list->count}}, data);
    for (size_t i = 0; value && i < list->count; i++) {
        data[i] = list->items[i];
        value->has_symbols |= q8_onnx_is_symbol((uint64_t)data[i]);
    }
    return value;
}

q8_onnx_value *q8_onnx_integer(q8_onnx_graph *g, int64_t number)
{
    return q8_onnx_integers(g, &(q8_onnx_list){1, {number}}, 0);
}

double q8_onnx_number(const q8_onnx_value *constant, size_t index)
{
    const size_t *dims = constant->shape.dims;
    if (constant->is_transposed)
        index = index % dims[1] * dims[0] + index / dims[1];
    double number;
    constant->type->widen(constant->data + index * constant->type->size, 1, &number);
    return number;
}

bool q8_onnx_is_scalar(const q8_onnx_value *value)
{
    return q8_onnx_is_constant(value) && q8_onnx_is_float(value) && q8_onnx_count(value) == 1;
}

bool q8_onnx_is_list(const q8_onnx_value *value)
{
    return q8_onnx_is_constant(value) && q8_onnx_is_integer(value) && value->shape.rank <= 1 &&
           q8_onnx_count(value) <= Q8_ONNX_MAX_LIST;
}

bool q8_onnx_read_list(q8_onnx_graph *g, const q8_onnx_value *value, const char *what,
                       q8_onnx_list *list)
{
    list->count = 0;
    if (!q8_onnx_is_list(value)) {
        q8_onnx_set_failure(g, Q8_EFORMAT, "%s must be a constant list of at most %d integers",
                            what, Q8_ONNX_MAX_LIST);
        return false;
    }
    for (; list->count < q8_onnx_count(value); list->count++) {
        int64_t *item = &list->items[list->count];
        if (value->type->size == sizeof *item)
            memcpy(item, value->data + list->count * sizeof *item, sizeof *item);
        else
            *item = (int64_t)q8_onnx_number(value, list->count);
        if ((q8_onnx_is_symbol((uint64_t)*item) && !value->has_symbols) ||
            (*item < 0 && value->type->min == 0))
            q8_onnx_set_failure(g, Q8_EFORMAT, "%s has a number that is too large", what);
    }
    return !q8_onnx_has_failed(g);
}

bool q8_onnx_lies_along(const q8_onnx_value *value, const q8_shape *data, int axis)
{
    const size_t count = q8_onnx_count(value);
    return value->shape.rank <= data->rank && axis >= 0 &&
           (count == 1 || (count == data->dims[axis] &&
                           count == length_from_end(&value->shape, data->rank - axis)));
}

q8_binary q8_onnx_binary_of(const q8_onnx_value *constant)
{
    return (q8_binary){.element = constant->type,
                       .type_name = constant->type->name,
                       .shape = constant->shape,
                       .data = constant->data,
                       .size = q8_onnx_count(constant) * constant->type->size,
                       .column_major_stride = constant->is_transposed ? constant->type->size : 0};
}

/* ---- Steps ---- */

static q8_onnx_value *add_arg(q8_onnx_graph *g, q8_onnx_value *step, q8_onnx_arg arg)
{
    if (q8_onnx_has_failed(g))
        return NULL;
    q8_onnx_arg *args = q8_grow(g->passes->arena, step->args, step->arg_count, &step->arg_capacity,
                                sizeof arg, &g->error);
    if (!args)
        return NULL;
    step->args = args;
    step->args[step->arg_count++] = arg;
    return step;
}

q8_onnx_value *q8_onnx_with(q8_onnx_graph *g, q8_onnx_value *step, const char *key,
                            q8_onnx_value *value)
{
    if (q8_onnx_has_failed(g))
        return NULL;
    if (!value)
        return step;
    if (value->has_symbols)
        return q8_onnx_refuse(g, "it computes with a length that requests decide");
    if (q8_onnx_count(value) == 0 && !value->is_variable)
        return q8_onnx_refuse(g, "an operand is empty");
    if (!q8_onnx_is_tensor(value) || (value->type == &q8_booleans && !value->op))
        return q8_onnx_refuse(g, "an operand does not hold numbers");
    step->is_variable |= value->is_variable;
    return add_arg(g, step, (q8_onnx_arg){.key = key, .value = value});
}

q8_onnx_value *q8_onnx_with_word(q8_onnx_graph *g, q8_onnx_value *step, const char *key,
                                 const char *word)
{
    return add_arg(g, step, (q8_onnx_arg){.key = key, .word = word});
}

q8_onnx_value *q8_onnx_step(q8_onnx_graph *g, const char *op, q8_onnx_value *input,
                            const q8_shape *shape)
{
    if (q8_onnx_has_failed(g))
        return NULL;
    const q8_onnx_value step = {.kind = Q8_ONNX_STEP,
                                .type = q8_element_of(Q8_FLOAT32),
                                .shape = shape ? *shape : input->shape,
                                .op = q8_op_find(op)};
    if (q8_shape_count(&step.shape) == 0)
        return q8_onnx_refuse(g, "its result would be empty");
    return q8_onnx_with(g, q8_onnx_new_value(g, &step), step.op->args[0].name, input);
}

q8_onnx_value *q8_onnx_move(q8_onnx_graph *g, const char *op, q8_onnx_value *input,
                            const q8_shape *shape)
{
    q8_onnx_value *step = q8_onnx_step(g, op, input, shape);
    if (step)
        step->type = input->type;
    return step;
}

bool q8_onnx_is(const q8_onnx_value *value, const char *op)
{
    return value && value->op && strcmp(value->op->name, op) == 0;
}

q8_onnx_arg *q8_onnx_find_arg(const q8_onnx_value *step, const char *key)
{
    for (size_t i = 0; step && i < step->arg_count; i++) {
        if (strcmp(step->args[i].key, key) == 0)
            return &step->args[i];
    }
    return NULL;
}

q8_onnx_value *q8_onnx_operand(const q8_onnx_value *step, const char *key)
{
    const q8_onnx_arg *arg = q8_onnx_find_arg(step, key);
    return arg ? arg->value : NULL;
}

/* ---- Sorting ---- */

/* Counts a use, and returns the value to go on with: this one if it is new, or else its user. */
static q8_onnx_value *enter(const q8_onnx_graph *g, q8_onnx_value *value, q8_onnx_value *user)
{
    if (value->visit == g->visit) {
        value->uses++;
        return user;
    }
    value->visit = g->visit;
    value->uses = 1;
    value->next_arg = 0;
    value->user = user;
    return value;
}

void q8_onnx_sort(q8_onnx_graph *g)
{
    q8_onnx_value **end = &g->first;
    g->visit++;
    g->step_count = 0;
    for (size_t i = 0; i < g->output_count; i++) {
        for (q8_onnx_value *at = enter(g, g->outputs[i].value, NULL); at;) {
            if (at->next_arg < at->arg_count) {
                q8_onnx_value *operand = at->args[at->next_arg++].value;
                at = operand ? enter(g, operand, at) : at;
                continue;
            }
            g->step_count += at->kind == Q8_ONNX_STEP;
            *end = at;
            end = &at->next;
            at = at->user;
        }
    }
    *end = NULL;
}
