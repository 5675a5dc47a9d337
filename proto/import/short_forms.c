/* The short forms of a model document, each of which only writes steps. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "proto/base/bytes.h"
#include "proto/base/value.h"
#include "proto/import/auxiliary.h"
#include "proto/import/degenerate.h"
#include "proto/import/document.h"

bool q8_is_bias_name(const char *name)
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
    return !q8_is_bias_name(tensor->key) || (shape.dims[0] != 1 && shape.dims[1] != 1);
}

/* A scaler's values may have kept the axis that they were taken along. */
static bool is_layer_matrix(const q8_value *tensor)
{
    q8_shape shape;
    return q8_value_is_matrix(tensor) && q8_value_tensor_shape(tensor, &shape) &&
           !(shape.dims[0] == 1 && q8_name_is_among(tensor->key, "*.mean *.std"));
}

/* How many tensors pass the test; `*last` is the last of them. */
static size_t find_matrices(const q8_value *tensors, bool (*test)(const q8_value *),
                            q8_value **last, q8_name_list *names)
{
    size_t count = 0;
    for (size_t i = 0; i < tensors->count; i++) {
        if (test(&tensors->items[i])) {
            *last = &tensors->items[i];
            q8_name_list_add(names, (*last)->key);
            count++;
        }
    }
    return count;
}

static size_t element_count(const q8_value *tensor)
{
    q8_shape shape;
    return q8_value_tensor_shape(tensor, &shape) ? q8_shape_count(&shape) : 0;
}

static bool is_vector(const q8_value *tensor)
{
    q8_shape shape;
    return q8_value_tensor_shape(tensor, &shape) && shape.rank == 1 &&
           !q8_is_bias_name(tensor->key);
}

/*
 * A model of one output may have a vector for its weight. Where `linear` asks for one, it is told
 * from other vectors by its name, or by a bias of one value.
 */
static q8_value *find_weight_vector(const q8_value *tensors)
{
    for (size_t i = 0; i < tensors->count; i++) {
        q8_value *tensor = &tensors->items[i];
        const q8_value *other = &tensors->items[tensors->count - 1 - i];
        if (is_vector(tensor) &&
            (q8_name_is_among(q8_name_leaf(tensor->key), "coef_ coef") ||
             strcmp(tensor->key, "weight") == 0 ||
             (tensors->count == 2 && q8_is_bias_name(other->key) && element_count(other) == 1)))
            return tensor;
    }
    return NULL;
}

/* Where nothing asks for a layer, vectors are a set of weights unless they can only be one. */
static bool is_whole_layer(const q8_value *tensors, const q8_value *vector)
{
    if (!q8_name_is_among(vector->key, "coef_ coef weight") || element_count(vector) == 0)
        return false;
    /* In JSON, a flat "weight" is more likely a matrix that has lost its shape. */
    if (tensors->count == 1)
        return vector->kind == Q8_VALUE_BINARY || strcmp(vector->key, "weight") != 0;
    size_t biases = 0;
    size_t labels = 0;
    for (const q8_value *t = tensors->items; t < tensors->items + tensors->count; t++) {
        const size_t count = element_count(t); /* 0 for strings */
        biases += q8_is_bias_name(t->key) && count == 1;
        labels += q8_is_labels_name(t->key) && (count == 2 || count == 0);
    }
    return biases <= 1 && labels <= 1 && tensors->count == 1 + biases + labels;
}

/* `*vector` is left alone if there is no such layer. */
static q8_status find_lone_vector(q8_arena *arena, const q8_value *tensors, q8_value **vector,
                                  q8_error *err)
{
    q8_value *found = find_weight_vector(tensors);
    if (!found || !is_whole_layer(tensors, found))
        return Q8_OK;
    /* The type is known without running the passes. */
    const q8_tensor *read = NULL;
    Q8_TRY(q8_read_tensor(&(q8_passes){.arena = arena}, found, (q8_tensor_reading){0}, found->key,
                          &read, err));
    if (read->dtype != Q8_INT32)
        *vector = found;
    return Q8_OK;
}

/* The outputs of the layer that has this weight; 0 if it is no matrix with values. */
static size_t output_count(const q8_document *document, const q8_value *weight)
{
    q8_shape shape;
    if (!q8_value_tensor_shape(weight, &shape) || shape.rank != 2 || !q8_shape_count(&shape))
        return 0;
    return shape.dims[document->is_in_out];
}

q8_status q8_start_step(q8_arena *arena, const char *op, q8_value *step, q8_error *err)
{
    Q8_TRY(q8_fields_new(arena, 1 + Q8_MAX_ARGS, step, err));
    q8_fields_put_string(step, "op", op);
    return Q8_OK;
}

/* Stores a tensor under the name of its argument, unless another has that name. */
static q8_status adopt(q8_arena *arena, q8_value *tensors, q8_value *tensor, const char *argument,
                       q8_value *step, q8_error *err)
{
    if (!q8_value_member(tensors, argument)) {
        tensor->key = argument;
        Q8_TRY(q8_index_members(arena, tensors, err));
    }
    q8_fields_put_string(step, argument, tensor->key);
    return Q8_OK;
}

/* True for a bias such as a layer norm's, which has a weight of its own. */
static bool has_other_weight(const q8_value *tensors, const q8_value *bias, const q8_value *matrix)
{
    char name[512];
    const size_t length = strlen(bias->key);
    if (!q8_ends_with(bias->key, length, ".bias"))
        return false;
    snprintf(name, sizeof name, "%.*sweight", (int)(length - strlen("bias")), bias->key);
    const q8_value *weight = q8_value_member(tensors, name);
    return weight && weight != matrix;
}

/* Among several candidates, the bias is the one named most like the matrix. */
static q8_value *find_bias(const q8_value *tensors, const q8_value *matrix)
{
    q8_value *best = NULL;
    size_t best_shared = 0;
    for (size_t i = 0; i < tensors->count; i++) {
        q8_value *tensor = &tensors->items[i];
        if (tensor == matrix || !q8_is_bias_name(tensor->key) ||
            has_other_weight(tensors, tensor, matrix))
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

static q8_status use_matrix(q8_arena *arena, q8_document *document, q8_value *matrix,
                            q8_value *step, q8_error *err)
{
    q8_value *bias = find_bias(&document->tensors, matrix);
    Q8_TRY(adopt(arena, &document->tensors, matrix, "weight", step, err));
    if (!bias)
        return Q8_OK;
    Q8_TRY(adopt(arena, &document->tensors, bias, "bias", step, err));
    return q8_spread_bias(arena, bias, output_count(document, matrix), err);
}

static q8_status no_matrix(q8_arena *arena, const q8_value *tensor, q8_error *err)
{
    /* Reading it gives the better message, if it is no tensor at all. */
    q8_passes passes = {.arena = arena};
    const q8_tensor *read = NULL;
    Q8_TRY(q8_read_tensor(&passes, tensor, (q8_tensor_reading){0}, tensor->key, &read, err));
    Q8_TRY(q8_passes_finish(&passes, err));
    return q8_fail(
        err, Q8_ESHAPE,
        "%s: has shape %s; expected a matrix [outputs, inputs], which for one output is one row",
        tensor->key, q8_shape_print(&read->shape).text);
}

q8_status q8_document_expand_matrix(q8_arena *arena, q8_document *document, q8_error *err)
{
    q8_value *tensors = &document->tensors;
    q8_value *matrix = NULL;
    size_t count = find_matrices(tensors, q8_value_is_matrix, &matrix, &(q8_name_list){0});
    if (count == 0) {
        Q8_TRY(find_lone_vector(arena, tensors, &matrix, err));
        count = matrix != NULL;
    }
    const q8_value *weight = q8_value_member(tensors, "weight");
    if (weight && count < 2 && weight != matrix)
        return no_matrix(arena, weight, err);
    if (count == 0 && tensors->count == 1 && q8_is_bias_name(tensors->items[0].key))
        return q8_fail(err, Q8_EMISSING, "there is a bias, but the weight matrix is missing");
    if (count != 1)
        return Q8_OK;
    Q8_TRY(q8_fields_new(arena, 1, &document->steps, err));
    q8_value *step = &document->steps.items[document->steps.count++];
    Q8_TRY(q8_start_step(arena, "linear", step, err));
    return use_matrix(arena, document, matrix, step, err);
}

static q8_status use_only_matrix(q8_arena *arena, q8_document *document, q8_value *step,
                                 q8_error *err)
{
    const q8_value *tensors = &document->tensors;
    q8_value *matrix = NULL;
    q8_name_list names = {0};
    const size_t count = find_matrices(tensors, is_layer_matrix, &matrix, &names);
    if (count == 0)
        matrix = find_weight_vector(tensors);
    if (!matrix || count > 1)
        return q8_fail(err, Q8_EINVAL, "means the only matrix, but there are %zu%s%s", count,
                       count ? ": " : "", names.text);
    return use_matrix(arena, document, matrix, step, err);
}

static q8_name_list list_matrices(const q8_value *tensors, const char *start)
{
    q8_name_list names = {0};
    for (const q8_value *t = tensors->items; t < tensors->items + tensors->count; t++) {
        if (strncmp(t->key, start, strlen(start)) == 0 && q8_value_is_matrix(t))
            q8_name_list_add(&names, t->key);
    }
    return names;
}

/* Those that take nothing but their input, and keep its columns. */
static q8_name_list list_plain_operators(void)
{
    q8_name_list names = {0};
    for (const q8_op_def *const *op = q8_ops; *op; op++) {
        if ((*op)->keeps_shape && !(*op)->args[1].name)
            q8_name_list_add(&names, (*op)->name);
    }
    return names;
}

static q8_status no_such_layer(const q8_value *tensors, const char *prefix, q8_error *err)
{
    char plain[32];
    size_t length = 0;
    for (const char *at = prefix; *at && length + 1 < sizeof plain; at++) {
        if (*at != ' ')
            plain[length++] = (char)tolower((unsigned char)*at);
    }
    plain[length] = '\0';
    if (q8_op_find(plain))
        return q8_fail(err, Q8_EINVAL, "is no operator; did you mean '%s'?", plain);
    if (strcmp(plain, "dropout") == 0)
        return q8_fail(err, Q8_EINVAL,
                       "is no operator; leave it out, as it does nothing after training");
    const q8_name_list near = list_matrices(tensors, prefix + strspn(prefix, " "));
    if (near.length)
        return q8_fail(err, Q8_EINVAL,
                       "is no operator, and there is no tensor such as '%.80s.weight'; did you "
                       "mean one of these? %s",
                       prefix, near.text);
    const q8_name_list all = list_matrices(tensors, "");
    return q8_fail(err, Q8_EINVAL,
                   "is no operator (%s, and others in GET /v1/ops), and there is no tensor such as "
                   "'%.80s.weight'; the matrices are: %s",
                   list_plain_operators().text, prefix, all.length ? all.text : "none");
}

/* A head that shares its weight with an embedding is saved as nothing but a bias. */
static q8_status no_weight(const q8_document *document, const char *prefix, const q8_value *bias,
                           q8_error *err)
{
    const q8_value *tensors = &document->tensors;
    const q8_value *tied = NULL;
    q8_name_list fitting = {0};
    for (size_t i = 0; bias && i < tensors->count; i++) {
        const size_t outputs = output_count(document, &tensors->items[i]);
        if (outputs && outputs == element_count(bias)) {
            tied = tied ? tied : &tensors->items[i];
            q8_name_list_add(&fitting, tensors->items[i].key);
        }
    }
    if (!tied)
        return q8_fail(err, Q8_EMISSING, "there is no tensor '%.80s.weight'", prefix);
    return q8_fail(err, Q8_EMISSING,
                   "there is no tensor '%.80s.weight'; if it is tied to another, give "
                   "steps=[{\"op\":\"linear\",\"weight\":\"%.80s\",\"bias\":\"%.80s\"}]; the bias "
                   "fits %s",
                   prefix, tied->key, bias->key, fitting.text);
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

/* What may follow PREFIX in place of an argument's own name. The first that is there counts. */
static const struct {
    const char *argument, *ending;
} other_endings[] = {{"weight", ".kernel"}, {"weight", ""}, {"slope", ".weight"}};

static q8_status use_other_name(q8_arena *arena, const q8_value *tensors, const char *prefix,
                                const char *argument, q8_value *step, q8_error *err)
{
    for (size_t i = 0; i < Q8_LENGTH(other_endings); i++) {
        if (strcmp(other_endings[i].argument, argument) != 0 || q8_value_member(step, argument))
            continue;
        const char *name = q8_sprintf(arena, err, "%s%s", prefix, other_endings[i].ending);
        Q8_TRY_ALLOC(name, err);
        if (q8_value_member(tensors, name))
            q8_fields_put_string(step, argument, name);
    }
    return Q8_OK;
}

/* The document's tensor that a step names for an argument, or NULL. */
static q8_value *tensor_for(const q8_document *document, const q8_value *step, const char *argument)
{
    const q8_value *name = q8_value_member(step, argument);
    return name ? (q8_value *)q8_value_member(&document->tensors, name->string) : NULL;
}

static q8_status allow_constant_features(q8_arena *arena, q8_document *document, q8_value *std,
                                         q8_error *err)
{
    size_t count;
    Q8_TRY(q8_replace_zero_deviations(arena, std, &count, err));
    if (count == 0)
        return Q8_OK;
    const char *warning = q8_sprintf(arena, err,
                                     "'%.100s' is 0 for %zu of its features; they are divided by 1 "
                                     "instead, as scikit-learn's StandardScaler does",
                                     std->key, count);
    return warning ? q8_notes_warn(arena, &document->notes, warning, err) : q8_failure(err);
}

static q8_status complete_layer(q8_arena *arena, q8_document *document, const char *prefix,
                                const q8_value *step, q8_error *err)
{
    const q8_value *weight = tensor_for(document, step, "weight");
    q8_value *bias = tensor_for(document, step, "bias");
    if (weight)
        return bias ? q8_spread_bias(arena, bias, output_count(document, weight), err) : Q8_OK;
    const char *reason = q8_explain_missing_weight(&document->tensors, prefix);
    const bool has_tensors = step->count > 1;
    if (reason)
        return q8_fail(err, has_tensors ? Q8_EMISSING : Q8_EINVAL,
                       "there is no tensor '%.80s.weight': %s", prefix, reason);
    return has_tensors ? no_weight(document, prefix, bias, err)
                       : no_such_layer(&document->tensors, prefix, err);
}

/* Takes the operator's tensor arguments from PREFIX.weight, PREFIX.bias and so on. */
static q8_status use_prefix(q8_arena *arena, q8_document *document, const q8_op_def *op,
                            const char *prefix, q8_value *step, q8_error *err)
{
    const q8_value *tensors = &document->tensors;
    q8_name_list wanted = {0};
    for (const q8_arg_def *arg = op->args; arg->name; arg++) {
        const bool is_second_operand = arg != op->args && arg->flags & Q8_ARG_BROADCAST;
        if (q8_arg_is_data(arg) && !is_second_operand)
            continue;
        const char *name = q8_sprintf(arena, err, "%s.%s", prefix, arg->name);
        Q8_TRY_ALLOC(name, err);
        q8_name_list_add(&wanted, name);
        if (q8_value_member(tensors, name))
            q8_fields_put_string(step, arg->name, name);
        else
            Q8_TRY(use_other_name(arena, tensors, prefix, arg->name, step, err));
    }
    if (op->role == Q8_ROLE_LAYER)
        return complete_layer(arena, document, prefix, step, err);
    q8_value *std = tensor_for(document, step, "std");
    if (step->count > 1)
        return std ? allow_constant_features(arena, document, std, err) : Q8_OK;
    return q8_fail(err, Q8_EINVAL, "no tensor is named for an argument of %s, which takes %s",
                   op->name, wanted.length ? wanted.text : "none");
}

static bool names_layer(const q8_value *tensors, const char *word)
{
    bool is_found = q8_value_member(tensors, word);
    for (size_t i = 0; i < Q8_LENGTH(weight_endings); i++) {
        char name[64];
        snprintf(name, sizeof name, "%s%s", word, weight_endings[i]);
        is_found |= q8_value_member(tensors, name) != NULL;
    }
    return is_found;
}

static q8_status expand_layer(q8_arena *arena, q8_document *document, const char *word,
                              q8_value *step, q8_error *err)
{
    /* A new operator must not take its name from a layer, such as "embedding", that had it. */
    const q8_op_def *op = q8_op_find(word);
    if (op && (q8_op_is_in_first_release(op) || !names_layer(&document->tensors, word))) {
        Q8_TRY(q8_start_step(arena, op->name, step, err));
        if (q8_op_arg_index(op, "std") >= 0)
            return q8_notes_warn(arena, &document->notes,
                                 "'standardize' alone does nothing; give standardize:P, with the "
                                 "tensors P.mean and P.std",
                                 err);
        return op->role == Q8_ROLE_LAYER ? use_only_matrix(arena, document, step, err) : Q8_OK;
    }
    const char *colon = strchr(word, ':');
    op = &q8_op_linear;
    if (colon) {
        const char *name = q8_copy(arena, word, (size_t)(colon - word), err);
        Q8_TRY_ALLOC(name, err);
        Q8_TRY(q8_op_lookup(name, Q8_EINVAL, &op, err));
    }
    Q8_TRY(q8_start_step(arena, op->name, step, err));
    const char *prefix = prefix_of(arena, &document->tensors, colon ? colon + 1 : word, err);
    return prefix ? use_prefix(arena, document, op, prefix, step, err) : q8_failure(err);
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
        Q8_TRY_IN(expand_layer(arena, document, word, &steps->items[steps->count], err), err,
                  "'%.80s'", word);
    }
    return Q8_OK;
}
