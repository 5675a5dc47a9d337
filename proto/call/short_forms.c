/* The short forms of a model document, each of which only writes steps. */
#include <string.h>

#include "proto/call/document.h"
#include "proto/formats/bytes.h"

static bool is_bias_name(const char *name)
{
    return strcmp(name, "b") == 0 || strcmp(name, "intercept") == 0 ||
           strcmp(name, "intercept_") == 0 || q8_ends_with(name, strlen(name), "bias");
}

bool q8_value_is_matrix(const q8_value *tensor)
{
    /* A bias may be written as one row or one column, but "b" is a fine name for a matrix. */
    q8_shape shape;
    if (!q8_value_tensor_shape(tensor, &shape) || shape.rank != 2)
        return false;
    return !is_bias_name(tensor->key) || (shape.dims[0] != 1 && shape.dims[1] != 1);
}

/* How many matrices there are; `*last` is the last of them. */
static size_t find_matrices(const q8_value *tensors, q8_value **last, q8_name_list *names)
{
    size_t count = 0;
    for (size_t i = 0; i < tensors->count; i++) {
        if (q8_value_is_matrix(&tensors->items[i])) {
            *last = &tensors->items[i];
            q8_name_list_add(names, (*last)->key);
            count++;
        }
    }
    return count;
}

static q8_status start_step(q8_arena *arena, const char *op, q8_value *step, q8_error *err)
{
    Q8_TRY(q8_fields_new(arena, 1 + Q8_MAX_ARGS, step, err));
    const q8_value name = q8_string_value(op);
    q8_fields_put(step, "op", &name);
    return Q8_OK;
}

static void name_argument(q8_value *step, const char *argument, const char *tensor)
{
    const q8_value name = q8_string_value(tensor);
    q8_fields_put(step, argument, &name);
}

/* Stores a tensor under the name of its argument, unless another has that name. */
static void adopt(q8_value *tensors, q8_value *tensor, const char *argument, q8_value *step)
{
    if (!q8_value_member(tensors, argument)) {
        tensor->key = argument;
        tensors->index = NULL;
    }
    name_argument(step, argument, tensor->key);
}

/* Among several candidates, such as a layer norm's, the bias is the one named most like it. */
static q8_value *find_bias(const q8_value *tensors, const q8_value *matrix)
{
    q8_value *best = NULL;
    size_t best_shared = 0;
    for (size_t i = 0; i < tensors->count; i++) {
        q8_value *tensor = &tensors->items[i];
        if (tensor == matrix || !is_bias_name(tensor->key))
            continue;
        size_t shared = 0;
        while (tensor->key[shared] && tensor->key[shared] == matrix->key[shared])
            shared++;
        if (!best || shared > best_shared) {
            best = tensor;
            best_shared = shared;
        }
    }
    return best;
}

static void use_matrix(q8_value *tensors, q8_value *matrix, q8_value *step)
{
    q8_value *bias = find_bias(tensors, matrix);
    adopt(tensors, matrix, "weight", step);
    if (bias)
        adopt(tensors, bias, "bias", step);
}

static q8_status no_matrix(q8_arena *arena, const q8_value *tensor, q8_error *err)
{
    /* Reading it gives the better message, if it is no tensor at all. */
    q8_work work = {.arena = arena};
    const q8_tensor *read = NULL;
    Q8_TRY(q8_read_tensor(&work, tensor, (q8_tensor_reading){0}, tensor->key, &read, err));
    Q8_TRY(q8_work_finish(&work, err));
    return q8_fail(err, Q8_ESHAPE, "%s: has shape %s; expected a matrix [outputs, inputs]",
                   tensor->key, q8_shape_print(&read->shape).text);
}

q8_status q8_document_expand_matrix(q8_arena *arena, q8_document *document, q8_error *err)
{
    q8_value *tensors = &document->tensors;
    q8_value *matrix = NULL;
    const size_t count = find_matrices(tensors, &matrix, &(q8_name_list){0});
    const q8_value *weight = q8_value_member(tensors, "weight");
    if (weight && count < 2 && weight != matrix)
        return no_matrix(arena, weight, err);
    if (count == 0 && tensors->count == 1 && is_bias_name(tensors->items[0].key))
        return q8_fail(err, Q8_EMISSING, "there is a bias, but the weight matrix is missing");
    if (count != 1)
        return Q8_OK;
    Q8_TRY(q8_fields_new(arena, 1, &document->steps, err));
    q8_value *step = &document->steps.items[document->steps.count++];
    Q8_TRY(start_step(arena, "linear", step, err));
    use_matrix(tensors, matrix, step);
    return Q8_OK;
}

static q8_status use_only_matrix(q8_value *tensors, q8_value *step, q8_error *err)
{
    q8_value *matrix = NULL;
    q8_name_list names = {0};
    const size_t count = find_matrices(tensors, &matrix, &names);
    if (count != 1)
        return q8_fail(err, Q8_EINVAL, "means the only matrix, but there are %zu%s%s", count,
                       count ? ": " : "", names.text);
    use_matrix(tensors, matrix, step);
    return Q8_OK;
}

static q8_status no_such_layer(const q8_value *tensors, const char *prefix, q8_error *err)
{
    q8_name_list names = {0};
    find_matrices(tensors, &(q8_value *){NULL}, &names);
    return q8_fail(err, Q8_EINVAL,
                   "is no operator, and there is no tensor such as '%.80s.weight'; the matrices "
                   "are: %s",
                   prefix, names.length ? names.text : "none");
}

/* How a layer's weight is named: by PyTorch, and by Keras and Flax. */
static const char *const weight_endings[] = {".weight", ".kernel"};

/* Naming a layer by its weight must not leave out its bias. */
static const char *prefix_of(q8_arena *arena, const q8_value *tensors, const char *word,
                             q8_error *err)
{
    const size_t length = strlen(word);
    for (size_t i = 0; i < Q8_LENGTH(weight_endings); i++) {
        if (q8_ends_with(word, length, weight_endings[i]) && q8_value_member(tensors, word))
            return q8_copy(arena, word, length - strlen(weight_endings[i]), err);
    }
    return word;
}

/* In place of PREFIX.weight, there may be PREFIX.kernel or just PREFIX. */
static q8_status use_other_weight(q8_arena *arena, const q8_value *tensors, const char *prefix,
                                  q8_value *step, q8_error *err)
{
    const char *kernel = q8_sprintf(arena, err, "%s.kernel", prefix);
    if (!kernel)
        return q8_failure(err);
    const char *name = q8_value_member(tensors, kernel) ? kernel : prefix;
    if (q8_value_member(tensors, name))
        name_argument(step, "weight", name);
    return Q8_OK;
}

/* Takes the operator's tensor arguments from PREFIX.weight, PREFIX.bias and so on. */
static q8_status use_prefix(q8_arena *arena, const q8_value *tensors, const q8_op_def *op,
                            const char *prefix, q8_value *step, q8_error *err)
{
    for (const q8_arg_def *arg = op->args; arg->name; arg++) {
        if (arg->flags & Q8_ARG_DATA)
            continue;
        const char *name = q8_sprintf(arena, err, "%s.%s", prefix, arg->name);
        if (!name)
            return q8_failure(err);
        if (q8_value_member(tensors, name))
            name_argument(step, arg->name, name);
        else if (strcmp(arg->name, "weight") == 0)
            Q8_TRY(use_other_weight(arena, tensors, prefix, step, err));
    }
    if (step->count > 1)
        return Q8_OK;
    if (op == &q8_op_linear)
        return no_such_layer(tensors, prefix, err);
    return q8_fail(err, Q8_EINVAL, "no tensor is named '%.80s.ARGUMENT' for an argument of %s",
                   prefix, op->name);
}

static q8_status expand_layer(q8_arena *arena, q8_value *tensors, const char *word, q8_value *step,
                              q8_error *err)
{
    const q8_op_def *op = q8_op_find(word);
    if (op) {
        Q8_TRY(start_step(arena, op->name, step, err));
        const bool is_layer = op == &q8_op_linear || op == &q8_op_fully_connected;
        return is_layer ? use_only_matrix(tensors, step, err) : Q8_OK;
    }
    const char *colon = strchr(word, ':');
    op = &q8_op_linear;
    if (colon) {
        const char *name = q8_copy(arena, word, (size_t)(colon - word), err);
        Q8_TRY(name ? q8_op_lookup(name, Q8_EINVAL, &op, err) : q8_failure(err));
    }
    Q8_TRY(start_step(arena, op->name, step, err));
    const char *prefix = prefix_of(arena, tensors, colon ? colon + 1 : word, err);
    return prefix ? use_prefix(arena, tensors, op, prefix, step, err) : q8_failure(err);
}

q8_status q8_document_expand_layers(q8_arena *arena, q8_document *document, q8_strings layers,
                                    q8_error *err)
{
    if (layers.count == 0 || layers.count > Q8_MAX_STEPS)
        return q8_fail(err, Q8_EINVAL, "has %zu words; expected 1 to %d", layers.count,
                       Q8_MAX_STEPS);
    q8_value *steps = &document->steps;
    Q8_TRY(q8_fields_new(arena, layers.count, steps, err));
    for (; steps->count < layers.count; steps->count++) {
        const char *word = layers.items[steps->count];
        if (expand_layer(arena, &document->tensors, word, &steps->items[steps->count], err) !=
            Q8_OK)
            return q8_fail_in(err, "'%.80s'", word);
    }
    return Q8_OK;
}
