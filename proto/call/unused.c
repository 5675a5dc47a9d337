#include "proto/call/unused.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/call/companions.h"
#include "proto/formats/bytes.h"

/* Each unused tensor is compared with each layer, in one stage, so this bounds its time. */
enum { MOST_COMPARISONS = 1 << 20 };

/* A step whose weight is a tensor of the document. */
typedef struct {
    q8_weight_name name;
    size_t outputs, inputs; /* both 0 unless it is a product */
    bool is_unscaled, has_bias;
    bool is_standardized; /* a standardize step comes before the next product */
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

static bool is_given(const q8_step *step, const char *argument)
{
    const q8_operand *operand = q8_step_operand(step, argument);
    return operand && operand->is_given;
}

static void add_layer(review *r, const q8_step *step)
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
        .name = q8_weight_name_of(r->document->given_names[index]),
        .outputs = is_product ? weight->shape.dims[0] : 0,
        .inputs = is_product ? weight->shape.dims[1] : 0,
        .is_unscaled = q8_step_takes_codes_as_values(step, weight),
        .has_bias = is_given(step, "bias"),
    };
}

static q8_status list_layers(review *r, q8_error *err)
{
    const q8_graph *graph = r->reader->graph;
    r->layers = q8_alloc(graph->arena, graph->step_count * sizeof *r->layers, err);
    if (!r->layers)
        return q8_failure(err);
    for (size_t i = 0; i < graph->step_count; i++) {
        add_layer(r, &graph->steps[i]);
        if (r->layer_count && strcmp(graph->steps[i].op->name, "standardize") == 0)
            r->layers[r->layer_count - 1].is_standardized = true;
    }
    return Q8_OK;
}

/* Whether the document has a tensor named like this one, with `ending` in place of its last `cut`
 * bytes. */
static bool has_namesake(const review *r, const char *name, size_t cut, const char *ending)
{
    char other[512];
    snprintf(other, sizeof other, "%.*s%s", (int)(strlen(name) - cut), name, ending);
    return q8_names_get(&r->reader->tensor_names, other) != Q8_NONE;
}

/* ---- Parts of a layer that is used ---- */

static q8_loss judge_as_companion(const review *r, const unused_tensor *tensor, q8_error *finding)
{
    for (size_t i = 0; i < r->layer_count; i++) {
        const layer *owner = &r->layers[i];
        const char *reason = NULL;
        const q8_loss loss =
            q8_companion_loss(owner->name, owner->is_unscaled, tensor->name, &reason);
        if (loss != Q8_LOSS_NONE) {
            q8_error_set(finding, Q8_EUNKNOWN, "'%.100s' belongs with '%.100s' but is not used: %s",
                         tensor->name, owner->name.text, reason);
            return loss;
        }
    }
    return Q8_LOSS_NONE;
}

/* A head that shares its weight with an embedding is saved as nothing but a bias. */
static q8_loss judge_as_tied_bias(const review *r, const unused_tensor *tensor, q8_error *finding)
{
    static const char *const weights[] = {"weight", "kernel", "scale"};
    if (!q8_ends_with(tensor->name, strlen(tensor->name), "bias"))
        return Q8_LOSS_NONE;
    for (size_t i = 0; i < Q8_LENGTH(weights); i++) {
        if (has_namesake(r, tensor->name, strlen("bias"), weights[i]))
            return Q8_LOSS_NONE;
    }
    for (size_t i = 0; i < r->layer_count; i++) {
        const layer *head = &r->layers[i];
        if (head->has_bias || !head->outputs || head->outputs != q8_shape_count(&tensor->shape))
            continue;
        q8_error_set(finding, Q8_EUNKNOWN,
                     "'%.80s' is not used, but has no weight of its own and fits '%.80s'; if the "
                     "two are a tied head, give "
                     "steps=[{\"op\":\"linear\",\"weight\":\"%.80s\",\"bias\":\"%.80s\"}]",
                     tensor->name, head->name.text, head->name.text, tensor->name);
        return Q8_LOSS_DOUBTFUL;
    }
    return Q8_LOSS_NONE;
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
        if (is_numbered_between(r->layers[i - 1].name.text, name, r->layers[i].name.text))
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

static bool is_batch_norm(const review *r, const unused_tensor *tensor)
{
    return has_namesake(r, tensor->name, strlen(tensor->leaf), "running_mean") ||
           has_namesake(r, tensor->name, strlen(tensor->leaf), "moving_mean");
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
                 "'%.*s' is a BatchNorm, which q8d cannot run, so the normalization is lost; fold "
                 "it into the layer before it, as torch.nn.utils.fuse_linear_bn_eval() does, and "
                 "save the model without it",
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
                 "and standardize:P a scaler from P.mean and P.std",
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

/* ---- The verdict ---- */

static unused_tensor tensor_at(const q8_document *document, size_t index)
{
    const char *name = document->given_names[index];
    unused_tensor tensor = {.name = name, .leaf = q8_name_leaf(name)};
    (void)q8_value_tensor_shape(&document->tensors.items[index], &tensor.shape);
    return tensor;
}

static q8_loss judge_tensor(const review *r, size_t index, q8_error *finding)
{
    static judge *const judges[] = {judge_as_companion, judge_as_tied_bias, judge_as_batch_norm,
                                    judge_as_vector_layer, judge_as_skipped_layer};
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
        const q8_loss loss =
            q8_steps_use_tensor(r->reader, i) ? Q8_LOSS_NONE : judge_tensor(r, i, &finding);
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
        if (q8_steps_use_tensor(reader, i))
            continue;
        const unused_tensor tensor = tensor_at(document, i);
        q8_name_list_add(&unused, tensor.name);
        q8_notes_drop(&document->notes, tensor.name);
        r.drops_matrix |= tensor.shape.rank >= 2;
    }
    if (document->notes.dropped_count == dropped_before)
        return Q8_OK;

    q8_loss worst = Q8_LOSS_NONE;
    q8_error verdict = {0};
    Q8_TRY(list_layers(&r, err));
    Q8_TRY(judge_all(&r, &document->notes, &worst, &verdict, err));
    if (document->drops_unused && (worst != Q8_LOSS_FATAL || document->is_model_file))
        return Q8_OK;
    if (worst >= Q8_LOSS_DOUBTFUL)
        return q8_fail(err, Q8_EUNKNOWN, "%s; no step uses %s", verdict.message, unused.text);
    return q8_fail(err, Q8_EUNKNOWN,
                   "no step uses %s; name every layer, or allow this with drop_unused=true",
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
        if (q8_companion_loss(weight, true, name, &reason) != Q8_LOSS_FATAL)
            continue;
        q8_error finding;
        q8_error_set(&finding, Q8_OK, "'%.100s' belongs with '%.100s' but is not applied: %s", name,
                     weight.text, reason);
        return q8_notes_warn(graph->arena, &document->notes, finding.message, err);
    }
    return Q8_OK;
}
