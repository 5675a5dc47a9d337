#include "proto/import/modules.h"

#include <fnmatch.h>
#include <string.h>

#include "proto/import/config.h"
#include "proto/import/metadata.h"

/* The steps written so far. */
typedef struct {
    q8_arena *arena;
    const q8_checkpoint *checkpoint;
    const q8_value *tensors;
    q8_value steps;      /* a LIST with room for two for each module */
    const char *feature; /* the name under which the last module left its result, or NULL */
    bool is_set;         /* of weights, even if it has only one matrix */
    q8_value activations;
    q8_notes notes;
} translation;

static q8_status add_step(translation *t, const char *op, q8_error *err)
{
    return q8_start_step(t->arena, op, &t->steps.items[t->steps.count++], err);
}

/* The name of the module's tensor LAYER.ARGUMENT, or NULL. */
static const char *tensor_name(const translation *t, const q8_module *module, const char *layer,
                               const char *argument, q8_error *err)
{
    const q8_checkpoint *c = t->checkpoint;
    const char *folder =
        module->part != Q8_NONE && c->part_count > 1 ? c->parts[module->part].module : NULL;
    return q8_sprintf(t->arena, err, "%s%s%s.%s", folder ? folder : "", folder ? "." : "", layer,
                      argument);
}

/* Names such a tensor, if it is required or there. */
static q8_status write_argument(translation *t, const q8_module *module, const char *layer,
                                const char *argument, bool is_required, q8_error *err)
{
    const char *name = tensor_name(t, module, layer, argument, err);
    Q8_TRY_ALLOC(name, err);
    if (module->part == Q8_NONE || !q8_value_member(t->tensors, name))
        return is_required ? q8_fail(err, Q8_EMISSING, "there is no tensor '%.100s'", name) : Q8_OK;
    q8_fields_put_string(&t->steps.items[t->steps.count - 1], argument, name);
    return Q8_OK;
}

/* ---- Each kind of module ---- */

static const struct {
    const char *class_pattern, *op;
} activations[] = {
    {"torch.nn*.Identity", NULL}, {"torch.nn*.Tanh", "tanh"},       {"torch.nn*.ReLU", "relu"},
    {"torch.nn*.GELU", "gelu"},   {"torch.nn*.Sigmoid", "sigmoid"},
};

static q8_status find_activation(const q8_value *config, const char **op, q8_error *err)
{
    const q8_value *name = q8_value_member(config, "activation_function");
    *op = "tanh";
    if (!name)
        return Q8_OK;
    const bool is_text = name->kind == Q8_VALUE_STRING;
    q8_name_list known = {0};
    for (size_t i = 0; i < Q8_LENGTH(activations); i++) {
        *op = activations[i].op;
        if (is_text && fnmatch(activations[i].class_pattern, name->string, 0) == 0)
            return Q8_OK;
        q8_name_list_add(&known, strrchr(activations[i].class_pattern, '.') + 1);
    }
    return q8_fail(err, Q8_EFORMAT, "activation_function: is %.100s; expected torch.nn's %s",
                   is_text ? name->string : q8_value_describe(name), known.text);
}

static q8_status read_dense_settings(const q8_value *config, const char **activation, int *has_bias,
                                     q8_error *err)
{
    int has_residual = false;
    Q8_TRY(find_activation(config, activation, err));
    Q8_TRY(q8_fields_word(config, "bias", q8_flag_words, has_bias, err));
    Q8_TRY(q8_fields_word(config, "use_residual", q8_flag_words, &has_residual, err));
    if (has_residual)
        return q8_fail(err, Q8_EFORMAT,
                       "use_residual: is not supported; use the file %s with steps of your own",
                       Q8_WEIGHTS_FILE);
    return Q8_OK;
}

static q8_status write_dense(translation *t, const q8_module *module, const q8_value *config,
                             q8_error *err)
{
    const char *activation = NULL;
    int has_bias = true;
    Q8_TRY_IN(read_dense_settings(config, &activation, &has_bias, err), err, "%s", Q8_CONFIG_FILE);
    Q8_TRY(add_step(t, "linear", err));
    Q8_TRY(write_argument(t, module, "linear", "weight", true, err));
    if (has_bias)
        Q8_TRY(write_argument(t, module, "linear", "bias", q8_value_member(config, "bias") != NULL,
                              err));
    if (activation)
        Q8_TRY(add_step(t, activation, err));
    if (module->config.data)
        return Q8_OK;
    return q8_notes_warn(t->arena, &t->notes,
                         "A Dense module has no " Q8_CONFIG_FILE ", so it is given the default "
                         "activation of sentence-transformers, Tanh",
                         err);
}

static q8_status write_layer_norm(translation *t, const q8_module *module, const q8_value *config,
                                  q8_error *err)
{
    (void)config;
    Q8_TRY(add_step(t, "layer_norm", err));
    Q8_TRY(write_argument(t, module, "norm", "weight", true, err));
    return write_argument(t, module, "norm", "bias", true, err);
}

static q8_status write_normalize(translation *t, const q8_module *module, const q8_value *config,
                                 q8_error *err)
{
    (void)module, (void)config;
    return add_step(t, "l2_normalize", err);
}

typedef struct {
    const char *type;
    const char *layer; /* or NULL: what its weight and bias are named after */
    /* NULL for one that does nothing once it is trained */
    q8_status (*write)(translation *, const q8_module *, const q8_value *config, q8_error *);
    bool is_encoder; /* it makes the embedding that the others work on; see text_folder.h */
} module_kind;

static const module_kind kinds[] = {
    {"Dense", "linear", write_dense, false},     {"LayerNorm", "norm", write_layer_norm, false},
    {"Normalize", NULL, write_normalize, false}, {"Dropout", NULL, NULL, false},
    {"Transformer", NULL, NULL, true},           {"Pooling", NULL, NULL, true},
    {"StaticEmbedding", NULL, NULL, true},
};

static const module_kind *kind_of(const q8_module *module)
{
    for (size_t i = 0; i < Q8_LENGTH(kinds); i++) {
        if (strcmp(module->type, kinds[i].type) == 0)
            return &kinds[i];
    }
    return NULL;
}

/* ---- The chain of them ---- */

static q8_status write_module(translation *t, const q8_module *module, q8_error *err)
{
    const module_kind *kind = kind_of(module);
    if (kind->is_encoder && t->steps.count)
        return q8_fail(err, Q8_EFORMAT, "q8d cannot run that kind between or after layers");
    if (!kind->write)
        return Q8_OK;
    q8_value config;
    Q8_TRY(q8_config_read(t->arena, module->config, Q8_CONFIG_FILE, &config, err));
    const char *input = q8_config_text(&config, "module_input_name", "sentence_embedding");
    if (t->feature && strcmp(input, t->feature) != 0)
        return q8_fail(err, Q8_EFORMAT, "it takes '%.60s', but the module before it gives '%.60s'",
                       input, t->feature);
    t->feature = q8_config_text(&config, "module_output_name", input);
    return kind->write(t, module, &config, err);
}

/* Leaves no steps, and says why. */
static q8_status give_up(translation *t, const q8_module *module, const char *reason, q8_error *err)
{
    t->steps.count = 0;
    t->is_set = true;
    const char *warning =
        q8_sprintf(t->arena, err, "The folder's modules are not run, because of its %.60s: %s",
                   module->type, reason);
    return warning ? q8_notes_warn(t->arena, &t->notes, warning, err) : q8_failure(err);
}

static q8_status write_modules(translation *t, q8_error *err)
{
    const q8_checkpoint *c = t->checkpoint;
    for (size_t i = 0; i < c->module_count; i++) {
        const q8_module *module = &c->modules[i];
        if (write_module(t, module, err) == Q8_OK)
            continue;
        /* A folder's only Dense layer is all that it is there for. */
        const bool is_only_layer = c->part_count == 1 && module->part != Q8_NONE &&
                                   q8_value_member(t->tensors, "linear.weight");
        if (is_only_layer || q8_status_is_shortage(err->status))
            return q8_failure(err);
        const q8_error cause = *err;
        return give_up(t, module, cause.message, err);
    }
    return Q8_OK;
}

/* Steps that a client gives in place of the folder's can then be checked for it. */
static q8_status record_activation(translation *t, const q8_module *module, q8_error *err)
{
    q8_value config;
    const char *op = NULL;
    if (q8_config_read(t->arena, module->config, Q8_CONFIG_FILE, &config, err) != Q8_OK ||
        find_activation(&config, &op, err) != Q8_OK)
        return q8_status_is_shortage(err->status) ? q8_failure(err) : Q8_OK;
    if (!op)
        return Q8_OK;
    const char *weight = tensor_name(t, module, "linear", "weight", err);
    Q8_TRY_ALLOC(weight, err);
    q8_fields_put_string(&t->activations, weight, op);
    return Q8_OK;
}

/* Of what sentence-transformers writes, "bias" is what other libraries' settings seldom have. */
static bool has_dense_settings(const translation *t, const q8_value *config)
{
    const q8_value *bias = q8_value_member(config, "bias");
    return bias && bias->kind == Q8_VALUE_BOOL && bias->truth == (t->tensors->count == 2);
}

/* Without a modules.json, only its tensors and its config.json show a Dense layer. */
static q8_status write_lone_dense(translation *t, q8_error *err)
{
    const q8_module module = {"Dense", t->checkpoint->parts[0].config, 0};
    /* The tensor comes first, since whole models such as GPT-2 have an activation_function too. */
    if (!module.config.data || !q8_value_member(t->tensors, "linear.weight"))
        return Q8_OK;
    q8_value config;
    Q8_TRY(q8_config_read(t->arena, module.config, Q8_CONFIG_FILE, &config, err));
    if (!q8_value_member(&config, "activation_function")) {
        const size_t own_tensors = q8_value_member(t->tensors, "linear.bias") ? 2 : 1;
        if (!q8_value_member(&config, "in_features") || !q8_value_member(&config, "out_features") ||
            t->tensors->count != own_tensors)
            return Q8_OK;
        if (!has_dense_settings(t, &config))
            return q8_notes_warn(t->arena, &t->notes,
                                 "The folder's " Q8_CONFIG_FILE " names no activation_function, so "
                                 "none is run; set it to torch.nn.Tanh for a Dense layer of "
                                 "sentence-transformers, or else to torch.nn.Identity",
                                 err);
        Q8_TRY(q8_notes_warn(t->arena, &t->notes,
                             "The folder looks like a Dense layer of sentence-transformers, where "
                             "no activation_function means Tanh; for no activation, set it to "
                             "torch.nn.Identity in " Q8_CONFIG_FILE,
                             err));
    }
    Q8_TRY(record_activation(t, &module, err));
    return write_dense(t, &module, &config, err);
}

/* Adds to `*count` the tensors that a module of that kind has. */
static q8_status count_tensors(const translation *t, const q8_module *module, const char *layer,
                               size_t *count, q8_error *err)
{
    static const char *const arguments[] = {"weight", "bias", "weight_scale", "weight_zero_point"};
    for (size_t i = 0; i < Q8_LENGTH(arguments); i++) {
        const char *name = tensor_name(t, module, layer, arguments[i], err);
        Q8_TRY_ALLOC(name, err);
        *count += q8_value_member(t->tensors, name) != NULL;
    }
    return Q8_OK;
}

static q8_status write_chain(translation *t, q8_error *err)
{
    const q8_checkpoint *c = t->checkpoint;
    size_t own_tensors = 0;
    q8_name_list skipped = {0};
    for (const q8_module *module = c->modules; module < c->modules + c->module_count; module++) {
        const module_kind *kind = kind_of(module);
        if (!kind) {
            Q8_TRY(give_up(t, module, "q8d cannot run that kind", err));
        } else if (kind->is_encoder) {
            /* A whole model is a set of weights like any other checkpoint. */
            t->is_set |= module->part != Q8_NONE;
            q8_name_list_add(&skipped, kind->type);
        } else if (kind->layer && module->part != Q8_NONE) {
            Q8_TRY(count_tensors(t, module, kind->layer, &own_tensors, err));
            if (kind->write == write_dense)
                Q8_TRY(record_activation(t, module, err));
        }
    }
    if (t->is_set)
        return Q8_OK;
    if (own_tensors != t->tensors->count) {
        Q8_TRY(q8_notes_warn(t->arena, &t->notes,
                             "The folder's " Q8_MODULES_FILE " is not followed, as some of the "
                             "tensors belong to none of its modules",
                             err));
        return write_lone_dense(t, err);
    }
    Q8_TRY(write_modules(t, err));
    if (!skipped.length || !t->steps.count)
        return Q8_OK;
    const char *warning = q8_sprintf(t->arena, err,
                                     "The folder's first modules (%s) are not run, so the input "
                                     "must be the embedding that they give",
                                     skipped.text);
    return warning ? q8_notes_warn(t->arena, &t->notes, warning, err) : q8_failure(err);
}

static q8_status put_in_metadata(const translation *t, q8_value *metadata, q8_error *err)
{
    q8_value warnings;
    Q8_TRY(q8_notes_list_warnings(t->arena, &t->notes, &warnings, err));
    if (t->steps.count || t->is_set)
        Q8_TRY(q8_metadata_put_first(t->arena, metadata, Q8_FOLDER_STEPS_KEY, &t->steps, err));
    Q8_TRY(q8_metadata_put_first(t->arena, metadata, Q8_ACTIVATIONS_KEY, &t->activations, err));
    return q8_metadata_put_first(t->arena, metadata, Q8_WARNINGS_KEY, &warnings, err);
}

q8_status q8_modules_add_steps(q8_arena *arena, const q8_checkpoint *checkpoint, q8_body *body,
                               q8_error *err)
{
    if (q8_metadata_has_steps(&body->metadata))
        return Q8_OK;
    translation t = {arena, checkpoint, &body->root, .is_set = false};
    Q8_TRY(
        q8_value_container(arena, Q8_VALUE_LIST, 2 * checkpoint->module_count + 2, &t.steps, err));
    t.steps.count = 0;
    Q8_TRY(q8_fields_new(arena, checkpoint->module_count + 1, &t.activations, err));
    Q8_TRY((checkpoint->module_count ? write_chain : write_lone_dense)(&t, err));
    if (!t.steps.count && !t.is_set && !t.notes.warning_count)
        return Q8_OK;
    return put_in_metadata(&t, &body->metadata, err);
}

q8_status q8_modules_continue(const q8_checkpoint *checkpoint, size_t first, q8_encoder *encoder,
                              q8_notes *notes, q8_error *err)
{
    translation t = {encoder->arena, checkpoint,           encoder->tensors,
                     encoder->steps, "sentence_embedding", .notes = *notes};
    for (size_t i = first; i < checkpoint->module_count; i++) {
        const q8_module *module = &checkpoint->modules[i];
        const module_kind *kind = kind_of(module);
        q8_value *step = &t.steps.items[t.steps.count];
        if (!kind)
            return q8_fail(err, Q8_EFORMAT, "q8d cannot run its module %.60s", module->type);
        if (t.steps.count + 2 > Q8_MAX_STEPS)
            return q8_fail(err, Q8_EFORMAT, "it has too many modules for a model of %d steps",
                           Q8_MAX_STEPS);
        Q8_TRY_IN(write_module(&t, module, err), err, "%s", kind->type);
        if (kind->write == write_dense)
            q8_fields_put_string(step, "precision", "float32");
        if (kind->write)
            encoder->model->is_normalized = kind->write == write_normalize;
    }
    if (strcmp(t.feature, "sentence_embedding") != 0)
        return q8_fail(err, Q8_EFORMAT, "its last module gives '%.60s', not the embedding",
                       t.feature);
    encoder->steps = t.steps;
    *notes = t.notes;
    return Q8_OK;
}
