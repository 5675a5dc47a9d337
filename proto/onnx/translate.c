/* The course of a translation: tensors, inputs, each node in turn, outputs, and fusion. */
#include <stdio.h>
#include <stdlib.h>

#include "kernels/graph/graph.h"
#include "proto/onnx/node.h"

typedef struct {
    q8_onnx_graph g;
    q8_onnx_file file;
    q8_onnx_data_files data_files;
    q8_body *body;
    q8_names file_names;  /* to their places in `data_files` */
    q8_names axis_names;  /* to their symbols */
    q8_names value_names; /* to their places in `values` */
    q8_onnx_value **values;
    size_t value_count, value_capacity;
    size_t next; /* among the initializers, the inputs and the nodes, in that order */
    q8_onnx_value *next_to_fuse;
} translation;

static q8_onnx_value *find_value(translation *t, const char *name)
{
    const size_t index = q8_names_get(&t->value_names, name);
    if (index == Q8_NONE)
        return q8_onnx_reject(&t->g, "no input, initializer or earlier node gives '%.100s'", name);
    return t->values[index];
}

static void define(translation *t, const char *name, q8_onnx_value *value)
{
    q8_onnx_graph *g = &t->g;
    if (q8_onnx_has_failed(g))
        return;
    if (!*name || q8_names_get(&t->value_names, name) != Q8_NONE) {
        q8_onnx_set_failure(g, Q8_EMALFORMED, "the name '%.100s' is empty or given twice", name);
        return;
    }
    value->name = value->name ? value->name : name;
    t->values = q8_grow(g->passes->arena, t->values, t->value_count, &t->value_capacity,
                        sizeof(q8_onnx_value *), &g->error);
    if (t->values && q8_names_set(&t->value_names, name, t->value_count, &g->error) == Q8_OK)
        t->values[t->value_count++] = value;
}

/* ---- Initializers ---- */

/* SIZE_MAX if the text is no number. */
static size_t external_number(const q8_onnx_tensor *tensor, const char *key, size_t absent)
{
    const char *text = q8_onnx_external_entry(tensor, key);
    if (!text)
        return absent;
    char *end;
    const size_t number = strtoull(text, &end, 10);
    return q8_is_digit(*text) && !*end ? number : SIZE_MAX;
}

static q8_onnx_value *load_external(translation *t, const q8_onnx_tensor *tensor)
{
    const char *location = q8_onnx_external_entry(tensor, "location");
    if (!location)
        return q8_onnx_reject(&t->g, "its external data has no location");
    const size_t index = q8_names_get(&t->file_names, location);
    if (index == Q8_NONE)
        return q8_onnx_refuse(&t->g,
                              "its data is in another file, '%.100s', which an upload cannot "
                              "bring; make one file of both with q8d convert, or export with "
                              "external_data=False",
                              location);
    const q8_bytes file = t->data_files.items[index].bytes;
    const size_t offset = external_number(tensor, "offset", 0);
    const size_t length = external_number(tensor, "length", file.size - q8_min(offset, file.size));
    if (q8_size_add(offset, length) > file.size)
        return q8_onnx_reject(&t->g, "its data lies outside '%.100s', which has %zu bytes",
                              location, file.size);
    return q8_onnx_load_tensor(&t->g, tensor,
                               &(q8_bytes){(const char *)file.data + offset, length});
}

static void add_initializer(translation *t, const q8_onnx_tensor *tensor)
{
    const char *name = tensor->fields->name;
    define(t, name,
           tensor->fields->is_external ? load_external(t, tensor)
                                       : q8_onnx_load_tensor(&t->g, tensor, NULL));
    if (q8_onnx_has_failed(&t->g))
        q8_error_prefix(&t->g.error, "tensor '%.100s'", name);
}

/* ---- Inputs ---- */

static size_t read_length(translation *t, const Q8Onnx__Axis *axis)
{
    if (axis->has_length && axis->length >= 0) {
        if (axis->length == 0 || axis->length > INT32_MAX)
            q8_onnx_set_failure(&t->g, Q8_EFORMAT, "an axis is empty, or too long");
        return (size_t)axis->length;
    }
    const bool is_named = *axis->name && strcmp(axis->name, "?") != 0;
    size_t symbol = is_named ? q8_names_get(&t->axis_names, axis->name) : Q8_NONE;
    if (symbol == Q8_NONE)
        symbol = q8_onnx_new_symbol(&t->g);
    if (is_named && !q8_onnx_has_failed(&t->g))
        q8_names_set(&t->axis_names, axis->name, symbol, &t->g.error);
    return symbol;
}

static q8_onnx_value *read_input(translation *t, const Q8Onnx__Port *port)
{
    q8_onnx_graph *g = &t->g;
    const Q8Onnx__TensorType *declared = port->type ? port->type->tensor : NULL;
    q8_onnx_value input = {.kind = Q8_ONNX_INPUT,
                           .type = declared ? q8_onnx_element(declared->type) : NULL,
                           .is_variable = true};
    if (declared && declared->type == Q8_ONNX_STRING_CODE)
        return q8_onnx_refuse(g, "string features are not supported; encode them as numbers "
                                 "before the part of the pipeline that you export");
    if (!input.type || input.type == &q8_booleans)
        return q8_onnx_refuse(g, "it is not a tensor of floats or integers of 8 to 64 bits");
    if (!declared->shape || declared->shape->n_axes > Q8_MAX_RANK)
        return q8_onnx_refuse(g, "it declares no shape, or more than %d axes", Q8_MAX_RANK);
    if (g->input_count == Q8_MAX_LIST)
        return q8_onnx_refuse(g, "a model can have %d inputs", Q8_MAX_LIST);
    for (; input.shape.rank < (int)declared->shape->n_axes; input.shape.rank++)
        input.shape.dims[input.shape.rank] =
            read_length(t, declared->shape->axes[input.shape.rank]);
    if (q8_onnx_is_float(&input) && input.type->size > sizeof(float))
        q8_onnx_warn(g, "The file computes in float64, but q8d rounds its inputs and weights to "
                        "float32, which keeps about 7 digits");
    return q8_onnx_new_value(g, &input);
}

/* Older files list their initializers among the inputs too. */
static void add_input(translation *t, const Q8Onnx__Port *port)
{
    q8_onnx_graph *g = &t->g;
    const size_t known = q8_names_get(&t->value_names, port->name);
    if (known != Q8_NONE && t->values[known]->kind != Q8_ONNX_INPUT)
        return;
    q8_onnx_value *input = read_input(t, port);
    g->input_symbols = g->symbol_count;
    define(t, port->name, input);
    if (q8_onnx_has_failed(g))
        q8_error_prefix(&g->error, "input '%.100s'", port->name);
    else
        g->inputs[g->input_count++] = (q8_onnx_arg){.key = port->name, .value = input};
}

/* A request would read an input named X_scale or X_zero_point as a parameter of the input X. */
static void check_input_names(translation *t)
{
    static const char *const suffixes[] = {"_scale", "_zero_point", Q8_ROTATED_SCALE_SUFFIX};
    q8_onnx_graph *g = &t->g;
    for (const q8_onnx_arg *input = g->inputs; input < g->inputs + g->input_count; input++) {
        for (size_t i = 0; i < Q8_LENGTH(suffixes) && !q8_onnx_has_failed(g); i++) {
            const char *name =
                q8_sprintf(g->passes->arena, &g->error, "%s%s", input->key, suffixes[i]);
            const size_t index = name ? q8_names_get(&t->value_names, name) : Q8_NONE;
            const q8_onnx_value *other = index == Q8_NONE ? NULL : t->values[index];
            if (other && other->kind == Q8_ONNX_INPUT && strcmp(other->name, name) == 0)
                q8_onnx_set_failure(
                    g, Q8_EFORMAT,
                    "input '%.100s': in a request, this name stands for a parameter of the input "
                    "'%.100s'; rename it when you export the model",
                    name, input->key);
        }
    }
}

/* ---- Nodes ---- */

static void translate_node(translation *t, q8_onnx_node *n)
{
    enum { LEAST_OUTPUTS = 3 };
    q8_onnx_graph *g = &t->g;
    const Q8Onnx__Node *fields = n->fields;
    if (fields->n_inputs > Q8_MAX_LIST || fields->n_outputs > Q8_MAX_LIST)
        q8_onnx_set_failure(g, Q8_EFORMAT, "it has more than %d inputs or outputs", Q8_MAX_LIST);
    n->in = q8_onnx_alloc(g, q8_max(n->count, Q8_ONNX_MAX_INPUTS), sizeof(q8_onnx_value *));
    n->more = q8_onnx_alloc(g, q8_max(fields->n_outputs, LEAST_OUTPUTS), sizeof(q8_onnx_value *));
    if (!n->in || !n->more)
        return;
    for (size_t i = 0; i < n->count; i++)
        n->in[i] = *fields->inputs[i] ? find_value(t, fields->inputs[i]) : NULL;
    if (q8_onnx_has_failed(g))
        return;
    q8_onnx_value *first = q8_onnx_translate_node(n);
    for (size_t i = 0; first && i < fields->n_outputs; i++) {
        q8_onnx_value *value = i ? n->more[i] : first;
        if (*fields->outputs[i])
            define(t, fields->outputs[i],
                   value ? value
                         : q8_onnx_new_value(g, &(q8_onnx_value){.kind = Q8_ONNX_UNAVAILABLE}));
    }
}

static void add_node(translation *t, const Q8Onnx__Node *fields, size_t index)
{
    q8_onnx_node n = {.g = &t->g,
                      .entry = q8_onnx_find_operator(fields),
                      .fields = fields,
                      .opset = t->file.opsets[Q8_ONNX_STANDARD],
                      .count = fields->n_inputs};
    translate_node(t, &n);
    q8_error *err = &t->g.error;
    if (err->status == Q8_OK)
        return;
    const size_t length = strlen(err->message);
    if (err->status == Q8_EFORMAT && n.entry->limits)
        snprintf(err->message + length, sizeof err->message - length, " (%s)", n.entry->limits);
    if (*fields->name)
        q8_error_prefix(err, "node '%.100s' (%s)", fields->name, fields->op);
    else
        q8_error_prefix(err, "node %zu (%s)", index + 1, fields->op);
}

/* ---- Outputs ---- */

static bool is_port(const q8_onnx_graph *g, const q8_onnx_value *value)
{
    for (size_t i = 0; i < g->output_count; i++) {
        if (g->outputs[i].value == value)
            return true;
    }
    return value->kind == Q8_ONNX_INPUT;
}

static void add_output(q8_onnx_graph *g, const char *name, q8_onnx_value *value)
{
    if (!q8_onnx_need_tensor(g, value))
        return;
    if (!value->is_variable || value->type == &q8_booleans)
        q8_onnx_set_failure(g, Q8_EFORMAT, "it is boolean, or depends on no input's values");
    for (size_t i = 0; i < g->input_count; i++) {
        if (strcmp(g->inputs[i].key, name) == 0)
            q8_onnx_set_failure(g, Q8_EFORMAT, "an input has the same name");
    }
    /* A value has one name, so a second needs a step. Lengths of 0 keep the shape. */
    if (is_port(g, value) && value->shape.rank == 0)
        value = q8_onnx_take(g, q8_onnx_reshape(g, value, &(q8_shape){1, {1}}),
                             q8_onnx_integer(g, 0), 0);
    else if (is_port(g, value))
        value = q8_onnx_with(
            g, q8_onnx_move(g, "reshape", value, NULL), "shape",
            q8_onnx_integers(g, &(q8_onnx_list){.count = (size_t)value->shape.rank}, 1));
    g->outputs[g->output_count++] = (q8_onnx_arg){.key = name, .value = value};
}

static bool is_positive_number(const q8_onnx_value *value)
{
    return q8_onnx_is_scalar(value) && q8_onnx_number(value, 0) > 0;
}

/* True for a positive number, a norm, or a sum of values that cannot be negative. */
static bool is_never_negative(const q8_onnx_value *value)
{
    if (q8_onnx_is(value, "impute") && is_positive_number(q8_onnx_operand(value, "value")))
        value = q8_onnx_operand(value, "input");
    if (!q8_onnx_is(value, "reduce"))
        return is_positive_number(value);
    const q8_op_def *terms = q8_onnx_operand(value, "input")->op;
    return q8_onnx_is_among(q8_onnx_find_arg(value, "mode")->word, "l1 l2") ||
           (terms && q8_onnx_is_among(terms->name, "abs exp sigmoid softmax"));
}

/* True if `value` is the scores, or is made of them by steps that keep the order of a row. */
static bool ranks_like(const q8_onnx_value *value, const q8_onnx_value *scores)
{
    enum { MOST_STEPS = 4 };
    for (int i = 0; value && value->op && value != scores && i < MOST_STEPS; i++) {
        const q8_onnx_value *divisor = q8_onnx_operand(value, "other");
        if (!q8_onnx_is_among(value->op->name, "softmax log_softmax sigmoid divide") ||
            (divisor && (q8_onnx_width(divisor) != 1 || !is_never_negative(divisor))))
            return false;
        value = q8_onnx_operand(value, "input");
    }
    return value == scores;
}

/* Of two classes without probabilities, skl2onnx gives only the second's score. */
static bool is_second_of_two(const q8_onnx_value *value, const q8_onnx_value *scores)
{
    if (!q8_onnx_is(value, "take") || q8_onnx_operand(value, "input") != scores)
        return false;
    const q8_onnx_value *column = q8_onnx_operand(value, "indices");
    return q8_onnx_width(scores) == 2 && q8_onnx_is_constant(column) &&
           q8_onnx_count(column) == 1 && q8_onnx_number(column, 0) == 1 &&
           q8_onnx_number(q8_onnx_operand(value, "axis"), 0) == scores->shape.rank - 1;
}

/* A label and the scores of its classes become those scores, with labels. */
static void add_classifier_output(translation *t, const q8_onnx_value *class)
{
    q8_onnx_graph *g = &t->g;
    q8_onnx_value *scores = class->source;
    for (size_t i = 0; i < t->file.outputs.count; i++) {
        const char *name = ((const Q8Onnx__Port *)t->file.outputs.items[i])->name;
        q8_onnx_value *value = find_value(t, name);
        if (value && (value->kind == Q8_ONNX_CLASS || value->kind == Q8_ONNX_CLASS_SCORES))
            value = value->source;
        if (is_second_of_two(value, class->source))
            continue;
        if (!ranks_like(value, class->source))
            q8_onnx_set_failure(g, Q8_EFORMAT,
                                "a classifier can only have its label and its scores as outputs, "
                                "and '%.100s' is neither",
                                name);
        else if (value != class->source)
            scores = value;
    }
    g->labels = class->labels;
    if (!q8_onnx_has_failed(g))
        add_output(g, "output", scores);
}

static void add_outputs(translation *t)
{
    q8_onnx_graph *g = &t->g;
    const q8_onnx_messages *ports = &t->file.outputs;
    if (ports->count == 0 || ports->count > Q8_MAX_LIST)
        q8_onnx_set_failure(g, Q8_EMALFORMED, "the ONNX file has %zu outputs; expected 1 to %d",
                            ports->count, Q8_MAX_LIST);
    g->outputs = q8_onnx_alloc(g, ports->count, sizeof *g->outputs);
    const q8_onnx_value *class = NULL;
    for (size_t i = 0; i < ports->count && !q8_onnx_has_failed(g); i++) {
        const q8_onnx_value *value = find_value(t, ((const Q8Onnx__Port *)ports->items[i])->name);
        if (value &&
            (value->kind == Q8_ONNX_CLASS || (value->kind == Q8_ONNX_CLASS_SCORES && !class)))
            class = value;
    }
    if (class) {
        add_classifier_output(t, class);
        return;
    }
    for (size_t i = 0; i < ports->count && !q8_onnx_has_failed(g); i++) {
        const char *name = ((const Q8Onnx__Port *)ports->items[i])->name;
        add_output(g, name, find_value(t, name));
        if (q8_onnx_has_failed(g))
            q8_error_prefix(&g->error, "output '%.100s'", name);
    }
}

/* ---- The stages ---- */

static q8_status outcome(const translation *t, q8_error *err)
{
    if (!q8_onnx_has_failed(&t->g))
        return Q8_OK;
    *err = t->g.error;
    q8_onnx_explain_refusal(&t->file, err);
    return q8_failure(err);
}

/* An increment ends when it has allocated this much, which bounds its time too. */
static bool has_room(const translation *t, size_t used_before)
{
    enum { INCREMENT_BYTES = 64 << 10 };
    return !q8_onnx_has_failed(&t->g) && t->g.passes->arena->used < used_before + INCREMENT_BYTES;
}

static void sort(q8_onnx_graph *g, size_t most_steps)
{
    if (!q8_onnx_has_failed(g))
        q8_onnx_sort(g);
    if (g->step_count > most_steps)
        q8_onnx_set_failure(g, Q8_EFORMAT, "the graph takes %zu steps; a model can have %d",
                            g->step_count, Q8_MAX_STEPS);
}

static q8_status write_body(void *context, q8_error *err)
{
    translation *t = context;
    q8_onnx_graph *g = &t->g;
    sort(g, Q8_MAX_STEPS);
    for (q8_onnx_value *value = g->first; value && !q8_onnx_has_failed(g); value = value->next)
        q8_onnx_scale_weight(g, value);
    sort(g, Q8_MAX_STEPS);
    Q8_TRY(outcome(t, err));
    return q8_onnx_write(g, t->body, err);
}

static q8_status fuse_some(void *context, bool *is_done, q8_error *err)
{
    translation *t = context;
    for (const size_t used = t->g.passes->arena->used; t->next_to_fuse && has_room(t, used);) {
        q8_onnx_fuse(&t->g, t->next_to_fuse);
        t->next_to_fuse = t->next_to_fuse->next;
    }
    *is_done = !t->next_to_fuse;
    return outcome(t, err);
}

static q8_status start_fusing(void *context, q8_error *err)
{
    enum { MOST_UNFUSED_STEPS = 8 * Q8_MAX_STEPS };
    translation *t = context;
    check_input_names(t);
    add_outputs(t);
    sort(&t->g, MOST_UNFUSED_STEPS);
    Q8_TRY(outcome(t, err));
    t->next_to_fuse = t->g.first;
    return q8_run_increments(t->g.passes, (q8_incremental){fuse_some, write_body, t, 2}, err);
}

static q8_status translate_some(void *context, bool *is_done, q8_error *err)
{
    translation *t = context;
    const q8_onnx_file *file = &t->file;
    const size_t first_input = file->initializers.count;
    const size_t first_node = first_input + file->inputs.count;
    const size_t end = first_node + file->nodes.count;
    for (const size_t used = t->g.passes->arena->used; t->next < end && has_room(t, used);) {
        const size_t i = t->next++;
        if (i < first_input)
            add_initializer(t, file->initializers.items[i]);
        else if (i < first_node)
            add_input(t, file->inputs.items[i - first_input]);
        else
            add_node(t, file->nodes.items[i - first_node], i - first_node);
    }
    *is_done = t->next == end;
    return outcome(t, err);
}

static q8_status start_translating(void *context, q8_error *err)
{
    enum { NODES_PER_INCREMENT = 32 };
    translation *t = context;
    q8_arena *arena = t->g.passes->arena;
    Q8_TRY(q8_onnx_check_operators(arena, &t->file, err));
    for (size_t i = 0; i < t->data_files.count; i++)
        Q8_TRY(q8_names_set(&t->file_names, t->data_files.items[i].name, i, err));
    t->g.inputs = q8_alloc(arena, t->file.inputs.count * sizeof *t->g.inputs, err);
    Q8_TRY_ALLOC(t->g.inputs, err);
    const q8_incremental task = {translate_some, start_fusing, t,
                                 t->file.nodes.count / NODES_PER_INCREMENT + 2};
    return q8_run_increments(t->g.passes, task, err);
}

q8_status q8_onnx_translate(q8_passes *passes, q8_bytes file, q8_onnx_data_files data_files,
                            q8_body *body, q8_error *err)
{
    q8_arena *arena = passes->arena;
    *body = (q8_body){.format = Q8_FORMAT_ONNX};
    translation *t = q8_alloc(arena, sizeof *t, err);
    Q8_TRY_ALLOC(t, err);
    *t = (translation){.g.passes = passes,
                       .data_files = data_files,
                       .body = body,
                       .file_names.arena = arena,
                       .axis_names.arena = arena,
                       .value_names.arena = arena};
    Q8_TRY(q8_onnx_read_file(passes, file, &t->file, err));
    return q8_passes_then(passes, start_translating, t, err);
}
