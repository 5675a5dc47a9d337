#include "proto/import/document.h"

#include <string.h>

#include "kernels/graph/compile.h"
#include "proto/classifier/classifier.h"
#include "proto/classifier/columns.h"
#include "proto/import/auxiliary.h"
#include "proto/import/metadata.h"
#include "proto/import/unused.h"
#include "proto/model/input_types.h"
#include "proto/model/model_file.h"

/* What a document can say besides its tensors. */
static const char *const setting_keys[] = {
    "steps",         "inputs",         "outputs",     "labels",    "layers",
    "weight_layout", "weight_scaling", "drop_unused", "precision",
};

/* Where a short form looks for labels among its tensors. The first is scikit-learn's. */
static const char *const label_tensors[] = {"classes_", "labels"};

/* The query can complete a .npy file, which holds only the weight. */
static const char *const query_tensors[] = {"bias", "weight_scale", "weight_zero_point"};

static const q8_word layout_words[] = {{"out_in", false}, {"in_out", true}, {0}};
static const q8_word scaling_words[] = {
    {"output", Q8_SCALE_ROWS}, {"row", Q8_SCALE_ROWS}, {"tensor", Q8_SCALE_TENSOR}, {0}};

static bool is_listed(const char *key, const char *const *keys, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (strcmp(key, keys[i]) == 0)
            return true;
    }
    return false;
}

/* A tensor may be named "precision", as it could before that was a setting. */
static bool is_setting(const q8_value *member)
{
    if (strcmp(member->key, "precision") == 0)
        return member->query_text || !q8_value_is_tensor(member);
    return is_listed(member->key, setting_keys, Q8_LENGTH(setting_keys));
}

bool q8_is_labels_name(const char *name)
{
    return is_listed(name, label_tensors, Q8_LENGTH(label_tensors));
}

static bool is_query_tensor(const char *key)
{
    return is_listed(key, query_tensors, Q8_LENGTH(query_tensors));
}

static q8_status unknown_field(const q8_value *member, q8_error *err)
{
    q8_name_list known = {0};
    for (size_t i = 0; i < Q8_LENGTH(setting_keys); i++)
        q8_name_list_add(&known, setting_keys[i]);
    return q8_fail(err, Q8_EUNKNOWN, "unknown argument '%.100s'; a model takes tensors, %s",
                   member->key, known.text);
}

/* An array with a stray item counts, for its own message; misspelt steps or labels do not. */
static bool is_meant_as_tensor(const q8_value *member)
{
    if (strcmp(member->key, "weight") == 0 || strcmp(member->key, label_tensors[0]) == 0)
        return true;
    if (member->kind == Q8_VALUE_NULL)
        return q8_is_bias_name(member->key);
    if (member->kind != Q8_VALUE_LIST || member->count == 0)
        return q8_value_is_tensor(member);
    return member->items[0].kind != Q8_VALUE_STRING && member->items[0].kind != Q8_VALUE_OBJECT;
}

/* The members of a body and a query, sorted by what they are. */
typedef struct {
    q8_value settings, loose_tensors, listed_tensors;
} sorted_fields;

static q8_status sort_member(const q8_value *member, sorted_fields *fields, q8_error *err)
{
    const bool is_binary = member->kind == Q8_VALUE_BINARY;
    if (!is_binary && is_setting(member)) {
        if (q8_value_member(&fields->settings, member->key))
            return q8_fail(err, Q8_EMALFORMED, "'%s' is given more than once", member->key);
        q8_fields_put(&fields->settings, member->key, member);
    } else if (!is_binary && !member->query_text && strcmp(member->key, "tensors") == 0) {
        if (member->kind != Q8_VALUE_OBJECT)
            return q8_fail(err, Q8_EINVAL, "tensors: is %s; expected an object of named tensors",
                           q8_value_describe(member));
        fields->listed_tensors = *member;
    } else if (member->query_text ? is_query_tensor(member->key) : is_meant_as_tensor(member)) {
        q8_fields_put(&fields->loose_tensors, member->key, member);
    } else {
        return unknown_field(member, err);
    }
    return Q8_OK;
}

static q8_status sort_fields(q8_arena *arena, const q8_body *body, const q8_value *query,
                             sorted_fields *fields, q8_error *err)
{
    q8_value members;
    Q8_TRY(q8_fields_of_body(arena, body, "weight", &members, err));
    Q8_TRY(q8_fields_new(arena, Q8_LENGTH(setting_keys), &fields->settings, err));
    Q8_TRY(q8_fields_new(arena, members.count + query->count + 1, &fields->loose_tensors, err));
    for (size_t i = 0; i < members.count; i++)
        Q8_TRY(sort_member(&members.items[i], fields, err));
    for (size_t i = 0; i < query->count; i++)
        Q8_TRY(sort_member(&query->items[i], fields, err));
    return Q8_OK;
}

/* Python's None stands for a part that a layer or a scaler does not have. */
static void remove_nulls(q8_value *tensors)
{
    size_t kept = 0;
    for (size_t i = 0; i < tensors->count; i++) {
        const q8_value *member = &tensors->items[i];
        const char *leaf = q8_name_leaf(member->key);
        if (member->kind != Q8_VALUE_NULL ||
            !(q8_is_bias_name(leaf) || q8_name_is_among(leaf, "mean std")))
            tensors->items[kept++] = *member;
    }
    tensors->count = kept;
}

static q8_status keep_given_names(q8_arena *arena, q8_document *document, q8_error *err)
{
    const q8_value *tensors = &document->tensors;
    document->given_names = q8_alloc(arena, tensors->count * sizeof(char *), err);
    Q8_TRY_ALLOC(document->given_names, err);
    for (size_t i = 0; i < tensors->count; i++)
        document->given_names[i] = tensors->items[i].key;
    return Q8_OK;
}

static q8_status read_strings(q8_arena *arena, const q8_value *settings, const char *key,
                              q8_strings *out, q8_error *err)
{
    const q8_value *member = q8_value_member(settings, key);
    if (member && q8_value_strings(arena, member, out, err) != Q8_OK)
        return q8_fail_in(err, "%s", key);
    return Q8_OK;
}

static q8_status read_settings(q8_arena *arena, const q8_value *settings, q8_document *document,
                               q8_error *err)
{
    int is_in_out = false;
    int drops_unused = false;
    int scaling = Q8_SCALE_ROWS;
    Q8_TRY(q8_fields_word(settings, "weight_layout", layout_words, &is_in_out, err));
    Q8_TRY(q8_fields_word(settings, "drop_unused", q8_flag_words, &drops_unused, err));
    Q8_TRY(q8_fields_word(settings, "weight_scaling", scaling_words, &scaling, err));
    int precision = document->tokenizer ? Q8_PRECISION_ROTATED : Q8_PRECISION_INT8;
    Q8_TRY(q8_fields_word(settings, "precision", q8_precision_words, &precision, err));
    document->precision = (q8_precision)precision;
    document->states_precision = q8_value_member(settings, "precision");
    document->is_in_out = is_in_out;
    document->drops_unused = drops_unused;
    document->scaling = (q8_scaling)scaling;
    Q8_TRY(read_strings(arena, settings, "inputs", &document->inputs, err));
    Q8_TRY(read_strings(arena, settings, "outputs", &document->outputs, err));
    const q8_value *labels = q8_value_member(settings, "labels");
    if (labels && q8_read_labels(arena, labels, &document->labels, err) != Q8_OK)
        return q8_fail_in(err, "labels");
    return Q8_OK;
}

static bool names_tensor(const q8_value *steps, const char *name)
{
    for (size_t i = 0; i < steps->count; i++) {
        for (size_t arg = 0; arg < steps->items[i].count; arg++) {
            if (strcmp(steps->items[i].items[arg].string, name) == 0)
                return true;
        }
    }
    return false;
}

static const q8_value *find_label_tensor(const q8_document *document)
{
    /* Among tensors that may be dropped, "labels" could be anything. */
    for (size_t i = 0; i < (document->drops_unused ? 1 : Q8_LENGTH(label_tensors)); i++) {
        const q8_value *member = q8_value_member(&document->tensors, label_tensors[i]);
        if (member && !names_tensor(&document->steps, member->key))
            return member;
    }
    return NULL;
}

/* For a short form. Labels that are given override it. */
static q8_status take_label_tensor(q8_arena *arena, q8_document *document, q8_error *err)
{
    q8_value *tensors = &document->tensors;
    const q8_value *member = find_label_tensor(document);
    if (!member || document->steps.count == 0 || document->outputs.count)
        return Q8_OK;
    if (document->labels.count == 0) {
        q8_strings labels;
        if (q8_read_labels(arena, member, &labels, err) != Q8_OK)
            return document->drops_unused && !q8_status_is_shortage(err->status)
                       ? Q8_OK
                       : q8_fail_in(err, "%s", member->key);
        document->labels = labels;
        document->loose_labels = document->drops_unused ? Q8_LOOSE_CLASSES : Q8_NOT_LOOSE;
    }
    const size_t index = (size_t)(member - tensors->items);
    const char **name = &document->given_names[index];
    q8_fields_take(tensors, member->key, &(q8_value){0});
    memmove(name, name + 1, (tensors->count - index) * sizeof *name);
    return Q8_OK;
}

static q8_status read_layers(q8_arena *arena, q8_value layers, q8_document *document, q8_error *err)
{
    /* One string is split at its commas, in a body as in a query. */
    if (layers.kind == Q8_VALUE_STRING)
        layers.query_text = layers.string;
    q8_strings words;
    Q8_TRY(q8_value_strings(arena, &layers, &words, err));
    return q8_document_expand_layers(arena, document, words, err);
}

q8_status q8_document_read(q8_arena *arena, const q8_body *body, const q8_value *query,
                           q8_document *document, q8_error *err)
{
    *document = (q8_document){.is_model_file = q8_is_model_file(body),
                              .keeps_floats = q8_model_file_keeps_floats(body),
                              .is_onnx = body->format == Q8_FORMAT_ONNX};
    sorted_fields fields = {0};
    Q8_TRY(sort_fields(arena, body, query, &fields, err));
    Q8_TRY(q8_metadata_read(arena, body, &fields.settings, document, err));
    if (document->tokenizer)
        q8_fields_put(&fields.loose_tensors, Q8_TOKENIZER_TENSOR, document->tokenizer);
    Q8_TRY(q8_fields_join(arena, &fields.listed_tensors, &fields.loose_tensors, &document->tensors,
                          err));
    remove_nulls(&document->tensors);
    Q8_TRY(keep_given_names(arena, document, err));
    Q8_TRY(read_settings(arena, &fields.settings, document, err));

    const q8_value *steps = q8_value_member(&fields.settings, "steps");
    const q8_value *layers = q8_value_member(&fields.settings, "layers");
    if (steps && layers)
        return q8_fail(err, Q8_EINVAL, "give either steps or layers, not both");
    if (steps && q8_value_list(arena, steps, Q8_MAX_STEPS, &document->steps, err) != Q8_OK)
        return q8_fail_in(err, "steps");
    if (layers && read_layers(arena, *layers, document, err) != Q8_OK)
        return q8_fail_in(err, "layers");
    if (!steps && !layers)
        Q8_TRY(q8_document_expand_matrix(arena, document, err));
    return steps ? Q8_OK : take_label_tensor(arena, document, err);
}

/* True unless the layer that makes the scores shows that the labels are too few or too many. */
static bool can_label(const q8_graph *graph, const q8_step *layer, const q8_document *document)
{
    if (!q8_step_is(layer, Q8_ROLE_LAYER) || q8_step_gives(layer, "indices"))
        return document->loose_labels != Q8_LOOSE_CLASSES;
    const q8_tensor *weight = graph->slots[q8_step_slot(layer, "weight")].tensor;
    if (!weight || weight->shape.rank == 0)
        return true;
    const size_t count = document->labels.count;
    const size_t outputs = q8_shape_product(&weight->shape, 0, weight->shape.rank - 1);
    /* Clients of 0.1.0 dropped classes_, and rely on one column; only a softmax cannot have one. */
    const bool may_widen = document->loose_labels != Q8_LOOSE_CLASSES ||
                           q8_step_is(q8_graph_last_step(graph), Q8_ROLE_SOFTMAX);
    return count == outputs || (count == 2 && outputs == 1 && may_widen);
}

static q8_status settle_loose_labels(const q8_graph *graph, q8_document *document, q8_error *err)
{
    if (!document->loose_labels || document->labels.count == 0)
        return Q8_OK;
    q8_columns columns;
    Q8_TRY(q8_graph_columns(graph, q8_graph_scores(graph), graph->arena, &columns, err));
    if (can_label(graph, columns.source, document))
        return Q8_OK;
    document->labels = (q8_strings){0};
    if (document->loose_labels == Q8_LOOSE_CLASSES)
        return q8_notes_drop(graph->arena, &document->notes, label_tensors[0], err);
    if (document->loose_labels != Q8_LOOSE_LIST)
        return Q8_OK;
    return q8_notes_warn(graph->arena, &document->notes,
                         "The labels in the file's metadata are not one for each output, and were "
                         "ignored",
                         err);
}

static const q8_precision *precision_setting(const q8_document *document)
{
    const bool is_set = document->states_precision || document->precision != Q8_PRECISION_INT8;
    return is_set ? &document->precision : NULL;
}

static const char *why_unused(const q8_document *document, q8_setting_reach reach)
{
    switch (reach) {
    case Q8_MET_CODES:
        return "the weights are already quantized; start again from the float weights";
    case Q8_MET_TABLE:
        return "the only float weights are those of embedding or take_weight, which cannot have "
               "it; to multiply by some rows, give linear the whole weight and indices";
    case Q8_MET_NAMED:
        return document->is_model_file
                   ? "a model file names the precisions of its steps; give its steps again, as "
                     "with layers= or --layers, or start again from the checkpoint"
                   : "each step with a float weight names another precision; remove that from the "
                     "steps";
    default:
        return q8_document_is_weight_set(document)
                   ? "no tensor is a float matrix; leave the setting out"
                   : "no step is a linear or fully_connected, and conv is always int8; leave the "
                     "setting out";
    }
}

static q8_status check_precision(const q8_document *document, q8_setting_reach reach, q8_error *err)
{
    if (reach == Q8_MET_USE || !document->states_precision)
        return Q8_OK;
    return q8_fail(err, Q8_EINVAL, "precision: %s would apply to nothing: %s",
                   q8_word_name(q8_precision_words, (int)document->precision),
                   why_unused(document, reach));
}

/* The graph of a set of weights has every tensor as an output, and its matrices packed. */
static q8_status read_weight_set(q8_step_reader *reader, q8_document *document, q8_error *err)
{
    q8_graph *graph = reader->graph;
    const size_t count = document->tensors.count;
    if (count == 0)
        return q8_fail(err, Q8_EMISSING, "there are no tensors and no steps");
    if (document->loose_labels)
        document->labels = (q8_strings){0};
    if (document->labels.count || document->inputs.count)
        return q8_fail(err, Q8_EINVAL,
                       "labels and inputs need steps; name them with layers=, or --layers");
    graph->outputs = (q8_slot_list){q8_alloc(graph->arena, count * sizeof(size_t), err), count, 0};
    Q8_TRY_ALLOC(graph->outputs.slots, err);
    q8_setting_reach reach =
        document->precision == Q8_PRECISION_INT8 ? Q8_MET_USE : Q8_MET_NO_LAYER;
    for (size_t i = 0; i < count; i++) {
        size_t *slot = &graph->outputs.slots[i];
        const bool is_matrix = q8_value_is_matrix(&document->tensors.items[i]);
        Q8_TRY(q8_steps_tensor_slot(reader, i, is_matrix, slot, err));
        const q8_tensor *tensor = graph->slots[*slot].tensor;
        if (!is_matrix || tensor->dtype == Q8_INT32)
            continue;
        const bool is_set = precision_setting(document) && tensor->dtype == Q8_FLOAT32;
        const q8_precision precision = is_set ? document->precision : tensor->precision;
        if (reach != Q8_MET_USE)
            reach = precision == document->precision ? Q8_MET_USE : Q8_MET_CODES;
        Q8_TRY(q8_graph_add_packing(graph, slot, document->scaling, precision, err));
    }
    Q8_TRY(check_precision(document, reach, err));
    return q8_review_weight_set(graph, document, err);
}

/* Asked for int8, a folder keeps nothing exact, so that its tensors are those of a set of weights.
 * The precisions of an ONNX file are only defaults. */
static void forget_named_precisions(const q8_document *document, q8_graph *graph)
{
    const bool is_chosen = document->states_precision || document->has_default_precision;
    if (document->is_onnx ? !is_chosen
                          : !document->tokenizer || document->precision != Q8_PRECISION_INT8)
        return;
    for (q8_step *step = graph->steps; step < graph->steps + graph->step_count; step++) {
        if (q8_step_gives(step, "precision"))
            *q8_step_operand(step, "precision") = (q8_operand){0};
    }
}

/* Its tokenizer is among them, and the rest stay for MODEL/TENSOR. */
static q8_status retain_unused(q8_step_reader *reader, q8_error *err)
{
    for (size_t i = 0; i < reader->tensors.count; i++) {
        size_t slot;
        if (q8_steps_use_tensor(reader, i))
            continue;
        Q8_TRY(q8_steps_tensor_slot(reader, i, false, &slot, err));
        Q8_TRY(q8_graph_list_slot(reader->graph, &reader->graph->retained, slot, err));
    }
    return Q8_OK;
}

q8_status q8_document_graph(q8_passes *passes, q8_document *document, q8_tensor_finder *find_stored,
                            void *finder_context, q8_graph *graph, q8_error *err)
{
    *graph = (q8_graph){.arena = passes->arena};
    q8_step_reader reader = {
        .passes = passes,
        .graph = graph,
        .tensors = document->tensors,
        .find_stored = find_stored,
        .finder_context = finder_context,
        .transposes_weights = document->is_in_out,
        .keeps_floats = document->keeps_floats,
    };
    Q8_TRY(q8_steps_begin(&reader, document->inputs, err));
    if (q8_document_is_weight_set(document))
        return read_weight_set(&reader, document, err);
    Q8_TRY(q8_steps_read(&reader, &document->steps, err));
    Q8_TRY(q8_steps_set_outputs(&reader, document->outputs, err));
    forget_named_precisions(document, graph);
    Q8_TRY(
        check_precision(document, q8_graph_set_precision(graph, precision_setting(document)), err));
    Q8_TRY(settle_loose_labels(graph, document, err));
    if (document->input_types && !document->text_settings)
        Q8_TRY_IN(q8_declare_inputs(graph, document->input_types, err), err, Q8_INPUT_TYPES_KEY);
    if (!document->text_settings)
        return q8_review_unused(&reader, document, err);
    Q8_TRY(q8_text_model_declare_inputs(graph, err));
    return retain_unused(&reader, err);
}
