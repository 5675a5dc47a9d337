#include "proto/import/unused.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/ops/table.h"
#include "proto/base/bytes.h"
#include "proto/import/auxiliary.h"

/* Each unused tensor is compared with each layer, in one stage, so this bounds its time. */
enum { MOST_COMPARISONS = 1 << 20 };

/* A step whose weight is a tensor of the document. */
typedef struct {
    const q8_step *step;
    q8_weight_name name;
    size_t outputs, inputs; /* both 0 unless it is a product */
    bool is_unscaled, has_bias;
    bool follows_previous; /* its input comes from the layer before it in the list */
    bool is_standardized;  /* a standardize step comes before the next product */
} layer;

typedef struct {
    const q8_step_reader *reader;
    const q8_document *document;
    layer *layers;
    size_t layer_count;
    bool drops_matrix; /* so the steps are meant to be only a part of the checkpoint */
} review;

typedef struct {
    const char *name, *leaf;
    q8_shape shape;
} unused_tensor;

/* Each returns what is lost, and then fills in the message of `finding`. */
typedef q8_loss judge(const review *r, const unused_tensor *tensor, q8_error *finding);

static void add_layer(review *r, const q8_step *step, bool follows_previous)
{
    const size_t slot = q8_step_slot(step, "weight");
    const q8_slot *source = slot == Q8_NONE ? NULL : &r->reader->graph->slots[slot];
    if (!source || !source->tensor || source->naming != Q8_NAME_GIVEN)
        return;
    const size_t index = q8_names_get(&r->reader->tensor_names, source->name);
    if (index == Q8_NONE)
        return;
    const q8_tensor *weight = source->tensor;
    const bool is_product = weight->shape.rank >= 2;
    r->layers[r->layer_count++] = (layer){
        .step = step,
        .follows_previous = follows_previous,
        .name = q8_weight_name_of(r->document->given_names[index]),
        .outputs = is_product ? weight->shape.dims[0] : 0,
        .inputs = is_product ? weight->shape.dims[1] : 0,
        .is_unscaled = q8_step_takes_codes_as_values(step, weight),
        .has_bias = q8_step_gives(step, "bias"),
    };
}

static size_t latest_origin(const q8_step *step, const size_t *origins)
{
    size_t latest = 0;
    size_t slot;
    Q8_EACH_SLOT (slot, at, step)
        latest = q8_max(latest, origins[slot]);
    return latest;
}

static q8_status list_layers(review *r, q8_error *err)
{
    const q8_graph *graph = r->reader->graph;
    /* For each slot, the last layer that it comes from, counted from 1. */
    size_t *origins = q8_alloc_zeroed(graph->arena, graph->slot_count, sizeof *origins, err);
    r->layers = q8_alloc(graph->arena, graph->step_count * sizeof *r->layers, err);
    Q8_TRY_ALLOC(origins && r->layers, err);
    for (size_t i = 0; i < graph->step_count; i++) {
        const q8_step *step = &graph->steps[i];
        const size_t origin = latest_origin(step, origins);
        const size_t before = r->layer_count;
        add_layer(r, step, origin == before);
        if (origin && q8_step_operand(step, "std"))
            r->layers[origin - 1].is_standardized = true;
        for (size_t result = 0; result < q8_op_output_count(step->op); result++)
            origins[step->results[result]] = r->layer_count > before ? r->layer_count : origin;
    }
    return Q8_OK;
}

/* The index of the tensor named like this one, with `ending` in place of its last `cut` bytes. */
static size_t find_namesake(const review *r, const char *name, size_t cut, const char *ending)
{
    char other[512];
    snprintf(other, sizeof other, "%.*s%s", (int)(strlen(name) - cut), name, ending);
    return q8_names_get(&r->reader->tensor_names, other);
}

static bool has_sibling(const review *r, const unused_tensor *tensor, const char *leaf)
{
    return find_namesake(r, tensor->name, strlen(tensor->leaf), leaf) != Q8_NONE;
}

static bool uses_sibling(const review *r, const unused_tensor *tensor, const char *leaf)
{
    const size_t index = find_namesake(r, tensor->name, strlen(tensor->leaf), leaf);
    return index != Q8_NONE && q8_steps_use_tensor(r->reader, index);
}

static bool is_batch_norm(const review *r, const unused_tensor *tensor)
{
    return has_sibling(r, tensor, "running_mean") || has_sibling(r, tensor, "moving_mean");
}

/* ---- Parts of a layer that is used ---- */

static q8_loss judge_as_auxiliary(const review *r, const unused_tensor *tensor, q8_error *finding)
{
    for (size_t i = 0; i < r->layer_count; i++) {
        const layer *owner = &r->layers[i];
        const char *reason = NULL;
        const q8_loss loss =
            q8_auxiliary_loss(owner->name, owner->is_unscaled, tensor->name, &reason);
        if (loss != Q8_LOSS_NONE) {
            q8_error_set(finding, Q8_EUNKNOWN, "'%.100s' belongs with '%.100s' but is not used: %s",
                         tensor->name, owner->name.text, reason);
            return loss;
        }
    }
    return Q8_LOSS_NONE;
}

static q8_loss judge_as_scaler_part(const review *r, const unused_tensor *tensor, q8_error *finding)
{
    const bool has_mean = uses_sibling(r, tensor, "mean");
    if (has_mean == uses_sibling(r, tensor, "std") ||
        !q8_name_is_among(tensor->leaf, has_mean ? "var* scale* std* sigma" : "mean* center* mu"))
        return Q8_LOSS_NONE;
    q8_error_set(
        finding, Q8_EUNKNOWN,
        "'%.100s' is not used, so its scaler runs without a %s; standardize:P takes "
        "P.mean and P.std, which is scikit-learn's scale_ and the square root of a variance",
        tensor->name, has_mean ? "std" : "mean");
    return Q8_LOSS_DOUBTFUL;
}

/* The first layer that has no bias and could have this one, or NULL. */
static const layer *layer_lacking(const review *r, const unused_tensor *bias)
{
    const q8_shape *shape = &bias->shape;
    if (shape->rank > 2 || (shape->rank == 2 && shape->dims[0] != 1 && shape->dims[1] != 1))
        return NULL;
    for (const layer *l = r->layers; l < r->layers + r->layer_count; l++) {
        if (!l->has_bias && l->outputs && l->outputs == q8_shape_count(shape))
            return l;
    }
    return NULL;
}

/* Whether there is a weight with the tensor's name but for its last `cut` bytes. */
static bool has_own_weight(const review *r, const unused_tensor *tensor, size_t cut)
{
    static const char *const weights[] = {"weight", "kernel", "scale", "gamma"};
    for (size_t i = 0; i < Q8_LENGTH(weights); i++) {
        if (find_namesake(r, tensor->name, cut, weights[i]) != Q8_NONE)
            return true;
    }
    return false;
}

/* A head that shares its weight with an embedding is saved as nothing but a bias. */
static q8_loss judge_as_tied_bias(const review *r, const unused_tensor *tensor, q8_error *finding)
{
    const layer *head = layer_lacking(r, tensor);
    if (!head || !q8_ends_with(tensor->name, strlen(tensor->name), "bias") ||
        has_own_weight(r, tensor, strlen("bias")))
        return Q8_LOSS_NONE;
    q8_error_set(finding, Q8_EUNKNOWN,
                 "'%.80s' is not used, but has no weight of its own and fits '%.80s'; if the "
                 "two are a tied head, give "
                 "steps=[{\"op\":\"linear\",\"weight\":\"%.80s\",\"bias\":\"%.80s\"}]",
                 tensor->name, head->name.text, head->name.text, tensor->name);
    return Q8_LOSS_DOUBTFUL;
}

/* A bias may have any name, such as b1 or arr_1, so only being another module's clears a vector. */
static q8_loss judge_as_stray_bias(const review *r, const unused_tensor *tensor, q8_error *finding)
{
    const layer *owner = layer_lacking(r, tensor);
    if (!owner || q8_is_labels_name(tensor->leaf) || is_batch_norm(r, tensor) ||
        (tensor->leaf != tensor->name && has_own_weight(r, tensor, strlen(tensor->leaf))))
        return Q8_LOSS_NONE;
    q8_error_set(finding, Q8_EUNKNOWN,
                 "'%.80s' is not used, but fits '%.80s', which runs without a bias; rename each "
                 "layer's weight and bias P.weight and P.bias, and give P among the layers",
                 tensor->name, owner->name.text);
    return Q8_LOSS_DOUBTFUL;
}

/* ---- Layers that are left out ---- */

/* True if the three names differ first in a number, and the middle one's lies between. */
static bool is_numbered_between(const char *before, const char *name, const char *after)
{
    size_t at = 0;
    while (before[at] && before[at] == name[at] && before[at] == after[at])
        at++;
    while (at && q8_is_digit(name[at - 1]))
        at--;
    if (!q8_is_digit(before[at]) || !q8_is_digit(name[at]) || !q8_is_digit(after[at]))
        return false;
    const unsigned long number = strtoul(name + at, NULL, 10);
    return strtoul(before + at, NULL, 10) < number && number < strtoul(after + at, NULL, 10);
}

/* The layer after which the numbers in the names place a tensor, or NULL. */
static const layer *layer_before(const review *r, const char *name)
{
    for (size_t i = 1; i < r->layer_count; i++) {
        if (r->layers[i].follows_previous &&
            is_numbered_between(r->layers[i - 1].name.text, name, r->layers[i].name.text))
            return &r->layers[i - 1];
    }
    return NULL;
}

/* The length of "head." in "head.fc1.weight". */
static size_t parent_length(const char *name)
{
    size_t length = (size_t)(q8_name_leaf(name) - name);
    for (length -= length > 0; length && !strchr("./", name[length - 1]);)
        length--;
    return length;
}

/* True if the vector lies beside a layer and has the width between two, or at either end too. */
static bool fits_beside_layer(const review *r, const unused_tensor *vector, bool counts_ends)
{
    const size_t width = vector->shape.dims[0];
    const size_t parent = parent_length(vector->name);
    for (size_t i = 0; i < r->layer_count; i++) {
        const layer *near = &r->layers[i];
        const bool fits_output = near->outputs && (width == near->outputs || width == 1);
        const bool fits = (fits_output && (counts_ends || i + 1 < r->layer_count)) ||
                          (width == near->inputs && (counts_ends || i > 0));
        if (fits && parent_length(near->name.text) == parent &&
            strncmp(near->name.text, vector->name, parent) == 0)
            return true;
    }
    return false;
}

/* The length of the name of the tensor's module, or of its own if it is in none. */
static int module_length(const unused_tensor *tensor)
{
    const size_t length = (size_t)(tensor->leaf - tensor->name);
    return (int)q8_min(length ? length - 1 : strlen(tensor->name), 100);
}

static q8_loss judge_as_batch_norm(const review *r, const unused_tensor *tensor, q8_error *finding)
{
    if (tensor->shape.rank != 1 || !q8_name_is_among(tensor->leaf, "running_mean moving_mean"))
        return Q8_LOSS_NONE;
    const layer *before = layer_before(r, tensor->name);
    if (!before && r->drops_matrix && !fits_beside_layer(r, tensor, true))
        return Q8_LOSS_NONE;
    q8_error_set(finding, Q8_EUNKNOWN,
                 "'%.*s' is a BatchNorm, but is not used; " Q8_BATCH_NORM_ADVICE,
                 module_length(tensor), tensor->name);
    return before && !before->is_standardized ? Q8_LOSS_FATAL : Q8_LOSS_DOUBTFUL;
}

static q8_loss judge_as_vector_layer(const review *r, const unused_tensor *tensor,
                                     q8_error *finding)
{
    if (tensor->shape.rank != 1 ||
        !q8_name_is_among(tensor->leaf, "weight gamma alpha scale scale_ mean mean_ std") ||
        is_batch_norm(r, tensor))
        return Q8_LOSS_NONE;
    if (r->drops_matrix && !layer_before(r, tensor->name) && !fits_beside_layer(r, tensor, false))
        return Q8_LOSS_NONE;
    const int length = module_length(tensor);
    q8_error_set(finding, Q8_EUNKNOWN,
                 "'%.*s' looks like a normalization, a scaler or a PReLU of this model, but is not "
                 "used; among the layers, layer_norm:P runs a LayerNorm from P.weight and P.bias, "
                 "standardize:P a scaler from P.mean and P.std, and leaky_relu:P a PReLU",
                 length, tensor->name);
    return Q8_LOSS_DOUBTFUL;
}

static q8_loss judge_as_skipped_layer(const review *r, const unused_tensor *tensor,
                                      q8_error *finding)
{
    const layer *before = tensor->shape.rank >= 2 ? layer_before(r, tensor->name) : NULL;
    if (!before)
        return Q8_LOSS_NONE;
    q8_error_set(finding, Q8_EUNKNOWN,
                 "'%.100s' is numbered between '%.100s' and '%.100s', but is not used; name every "
                 "layer",
                 tensor->name, before[0].name.text, before[1].name.text);
    return Q8_LOSS_DOUBTFUL;
}

/* ---- Activations that are left out ---- */

static bool is_followed_by(const q8_graph *graph, const q8_step *step, const char *op)
{
    for (const q8_step *next = step + 1; next < graph->steps + graph->step_count; next++) {
        if (strcmp(next->op->name, op) == 0 && q8_step_slot(next, "input") == step->results[0])
            return true;
    }
    return q8_step_gives(step, "activation") &&
           strcmp(q8_word_name(q8_activation_words, q8_step_word(step, "activation")), op) == 0;
}

static q8_status review_activations(const review *r, q8_notes *notes, q8_error *err)
{
    const q8_graph *graph = r->reader->graph;
    for (const layer *l = r->layers; l < r->layers + r->layer_count; l++) {
        const q8_value *op = q8_value_member(r->document->activations, l->name.text);
        if (!op || is_followed_by(graph, l->step, op->string))
            continue;
        q8_error finding;
        q8_error_set(&finding, Q8_OK,
                     "The folder gives '%.100s' the activation %s, which is not run; name it after "
                     "that layer",
                     l->name.text, op->string);
        Q8_TRY(q8_notes_warn(graph->arena, notes, finding.message, err));
    }
    return Q8_OK;
}

/* ---- The verdict ---- */

static unused_tensor tensor_at(const q8_document *document, size_t index)
{
    const char *name = document->given_names[index];
    unused_tensor tensor = {.name = name, .leaf = q8_name_leaf(name)};
    (void)q8_value_tensor_shape(&document->tensors.items[index], &tensor.shape);
    return tensor;
}

/* A BatchNorm's count of training steps has no part in its result. */
static bool is_unused(const review *r, size_t index)
{
    if (q8_steps_use_tensor(r->reader, index))
        return false;
    const unused_tensor tensor = tensor_at(r->document, index);
    return strcmp(tensor.leaf, "num_batches_tracked") != 0 ||
           !uses_sibling(r, &tensor, "running_mean");
}

static q8_loss judge_tensor(const review *r, size_t index, q8_error *finding)
{
    static judge *const judges[] = {
        judge_as_auxiliary,    judge_as_scaler_part,   judge_as_tied_bias, judge_as_batch_norm,
        judge_as_vector_layer, judge_as_skipped_layer, judge_as_stray_bias};
    const unused_tensor tensor = tensor_at(r->document, index);
    q8_loss loss = Q8_LOSS_NONE;
    for (size_t i = 0; loss == Q8_LOSS_NONE && i < Q8_LENGTH(judges); i++)
        loss = judges[i](r, &tensor, finding);
    return loss;
}

/* Warns of every loss, but of only one slight one, and gives the first of the worst. */
static q8_status judge_all(const review *r, q8_notes *notes, q8_loss *worst, q8_error *verdict,
                           q8_error *err)
{
    const size_t most = MOST_COMPARISONS / q8_max(r->layer_count, 1);
    bool has_slight = false;
    for (size_t i = 0; i < q8_min(r->document->tensors.count, most); i++) {
        q8_error finding;
        const q8_loss loss = is_unused(r, i) ? judge_tensor(r, i, &finding) : Q8_LOSS_NONE;
        if (loss == Q8_LOSS_NONE || (loss == Q8_LOSS_SLIGHT && has_slight))
            continue;
        has_slight |= loss == Q8_LOSS_SLIGHT;
        Q8_TRY(q8_notes_warn(r->reader->graph->arena, notes, finding.message, err));
        if (loss > *worst) {
            *worst = loss;
            *verdict = finding;
        }
    }
    return Q8_OK;
}

q8_status q8_review_unused(const q8_step_reader *reader, q8_document *document, q8_error *err)
{
    review r = {.reader = reader, .document = document};
    q8_name_list unused = {0};
    const size_t dropped_before = document->notes.dropped_count;
    for (size_t i = 0; i < document->tensors.count; i++) {
        if (!is_unused(&r, i))
            continue;
        const unused_tensor tensor = tensor_at(document, i);
        q8_name_list_add(&unused, tensor.name);
        Q8_TRY(q8_notes_drop(reader->graph->arena, &document->notes, tensor.name, err));
        r.drops_matrix |= tensor.shape.rank >= 2;
    }
    const bool drops = document->notes.dropped_count > dropped_before;
    if (drops || document->activations)
        Q8_TRY(list_layers(&r, err));
    if (document->activations)
        Q8_TRY(review_activations(&r, &document->notes, err));
    if (!drops)
        return Q8_OK;

    q8_loss worst = Q8_LOSS_NONE;
    q8_error verdict = {0};
    Q8_TRY(judge_all(&r, &document->notes, &worst, &verdict, err));
    if (document->drops_unused && (worst != Q8_LOSS_FATAL || document->is_model_file))
        return Q8_OK;
    if (worst >= Q8_LOSS_DOUBTFUL)
        return q8_fail(err, Q8_EUNKNOWN, "%s; no step uses %s", verdict.message, unused.text);
    return q8_fail(err, Q8_EUNKNOWN,
                   "no step uses %s; name every layer, or allow this with drop_unused=true, or "
                   "--drop-unused in q8d convert",
                   unused.text);
}

q8_status q8_review_weight_set(const q8_graph *graph, q8_document *document, q8_error *err)
{
    /* One tool wrote them all, so the first unscaled matrix stands for the rest. */
    const q8_slot *matrix = NULL;
    for (size_t i = 0; !matrix && i < graph->slot_count; i++) {
        const q8_tensor *tensor = graph->slots[i].tensor;
        if (tensor && tensor->shape.rank == 2 && q8_tensor_is_plain_integer(tensor))
            matrix = &graph->slots[i];
    }
    if (!matrix)
        return Q8_OK;
    const q8_weight_name weight = q8_weight_name_of(matrix->name);
    for (size_t i = 0; i < document->tensors.count; i++) {
        const char *name = document->tensors.items[i].key;
        const char *reason = NULL;
        if (q8_auxiliary_loss(weight, true, name, &reason) != Q8_LOSS_FATAL)
            continue;
        q8_error finding;
        q8_error_set(&finding, Q8_OK, "'%.100s' belongs with '%.100s' but is not applied: %s", name,
                     weight.text, reason);
        return q8_notes_warn(graph->arena, &document->notes, finding.message, err);
    }
    return Q8_OK;
}
