#include "proto/model/text_model.h"

#include <string.h>

#include "proto/formats/read.h"

const q8_word q8_task_words[] = {
    {"embed", Q8_TASK_EMBED}, {"rerank", Q8_TASK_RERANK}, {"classify", Q8_TASK_CLASSIFY}, {0}};

const char *const q8_text_input_names[Q8_TEXT_MODEL_INPUTS] = {"ids", "positions", "types",
                                                               "offsets", "skip"};

/* ---- Settings ---- */

enum { MOST_TOKENS = 1 << 19 }; /* so that the offsets of a whole request fit int32 */

/* A file names only those that are true. */
static const struct {
    const char *key;
    size_t offset;
} flags[] = {
    {"normalized", offsetof(q8_text_model, is_normalized)},
    {"multi_label", offsetof(q8_text_model, is_multi_label)},
    {"lowercase", offsetof(q8_text_model, lowercases)},
    {"truncate_left", offsetof(q8_text_model, cuts_left)},
    {"omit_special_tokens", offsetof(q8_text_model, omits_specials)},
    {"drop_unknown_tokens", offsetof(q8_text_model, drops_unknown)},
    {"ignore_token_types", offsetof(q8_text_model, ignores_types)},
};

const char *q8_text_settings_write(q8_arena *arena, const q8_text_model *model, q8_error *err)
{
    q8_output out = {.arena = arena};
    q8_json json = {.out = &out};
    q8_json_object(&json, NULL);
    q8_json_string(&json, "task", q8_word_name(q8_task_words, (int)model->task));
    q8_json_integer(&json, "max_tokens", (int64_t)q8_min(model->max_tokens, MOST_TOKENS));
    q8_json_string(&json, "pooling", model->pooling);
    q8_json_string(&json, "default_prompt", model->default_prompt);
    if (model->has_padding_id)
        q8_json_integer(&json, "padding_id", (int64_t)model->padding_id);
    for (size_t i = 0; i < Q8_LENGTH(flags); i++) {
        if (*(const bool *)((const char *)model + flags[i].offset))
            q8_json_bool(&json, flags[i].key, true);
    }
    q8_json_object(&json, "prompts");
    for (size_t i = 0; i < model->prompt_count; i++)
        q8_json_string(&json, model->prompts[i].key, model->prompts[i].value);
    q8_json_close(&json);
    q8_json_close(&json);
    return q8_output_join(&out, err);
}

q8_status q8_text_prompts_read(q8_arena *arena, const q8_value *prompts, q8_text_model *model,
                               q8_error *err)
{
    if (!prompts || prompts->kind == Q8_VALUE_NULL)
        return Q8_OK;
    if (prompts->kind != Q8_VALUE_OBJECT)
        return q8_fail(err, Q8_EINVAL, "prompts: is %s; expected an object",
                       q8_value_describe(prompts));
    q8_metadata *list = q8_alloc(arena, prompts->count * sizeof *list, err);
    Q8_TRY_ALLOC(list, err);
    for (size_t i = 0; i < prompts->count; i++) {
        const q8_value *prompt = &prompts->items[i];
        if (prompt->kind != Q8_VALUE_STRING && prompt->kind != Q8_VALUE_NULL)
            return q8_fail(err, Q8_EINVAL, "prompts: '%.60s' is %s; expected a string", prompt->key,
                           q8_value_describe(prompt));
        list[i] = (q8_metadata){prompt->key, prompt->kind == Q8_VALUE_NULL ? "" : prompt->string};
    }
    model->prompts = list;
    model->prompt_count = prompts->count;
    return Q8_OK;
}

/* Each of these takes its member out of `settings`. */

static q8_status take_string(q8_value *settings, const char *key, const char **text, q8_error *err)
{
    q8_value value;
    if (!q8_fields_take(settings, key, &value) || value.kind != Q8_VALUE_STRING)
        return q8_fail(err, Q8_EINVAL, "%s: expected a string", key);
    *text = value.string;
    return Q8_OK;
}

static q8_status take_count(q8_value *settings, const char *key, int64_t min, size_t *count,
                            q8_error *err)
{
    q8_value value = {0};
    int64_t number = 0;
    q8_fields_take(settings, key, &value);
    Q8_TRY_IN(q8_value_integer(&value, min, MOST_TOKENS, &number, err), err, "%s", key);
    *count = (size_t)number;
    return Q8_OK;
}

static q8_status take_flags(q8_value *settings, q8_text_model *model, q8_error *err)
{
    for (size_t i = 0; i < Q8_LENGTH(flags); i++) {
        int is_set = false;
        Q8_TRY(q8_fields_word(settings, flags[i].key, q8_flag_words, &is_set, err));
        q8_fields_take(settings, flags[i].key, &(q8_value){0});
        *(bool *)((char *)model + flags[i].offset) = is_set;
    }
    return Q8_OK;
}

static q8_status read_settings(q8_arena *arena, const char *json, q8_text_model *model,
                               q8_error *err)
{
    q8_value settings;
    q8_value prompts = {0};
    const char *task_name = NULL;
    int task = 0;
    Q8_TRY(q8_read_json_text(arena, json, &settings, err));
    if (settings.kind != Q8_VALUE_OBJECT)
        return q8_fail(err, Q8_EINVAL, "is %s; expected an object", q8_value_describe(&settings));
    Q8_TRY(take_string(&settings, "task", &task_name, err));
    Q8_TRY_IN(q8_word_parse(q8_task_words, task_name, &task, err), err, "task");
    *model = (q8_text_model){.task = (q8_task)task,
                             .has_padding_id = q8_value_member(&settings, "padding_id")};
    Q8_TRY(take_count(&settings, "max_tokens", 1, &model->max_tokens, err));
    Q8_TRY(take_string(&settings, "pooling", &model->pooling, err));
    Q8_TRY(take_string(&settings, "default_prompt", &model->default_prompt, err));
    if (model->has_padding_id)
        Q8_TRY(take_count(&settings, "padding_id", 0, &model->padding_id, err));
    Q8_TRY(take_flags(&settings, model, err));
    q8_fields_take(&settings, "prompts", &prompts);
    if (settings.count)
        return q8_fail(err, Q8_EFORMAT, "'%.60s' is unknown; the model needs a newer q8d",
                       settings.items[0].key);
    return q8_text_prompts_read(arena, &prompts, model, err);
}

q8_tokenize_options q8_text_model_options(const q8_text_model *model)
{
    return (q8_tokenize_options){
        .max_tokens = model->max_tokens,
        .cuts_left = model->cuts_left,
        .omits_specials = model->omits_specials,
        .drops_unknown = model->drops_unknown,
        .lowercases = model->lowercases,
    };
}

q8_status q8_text_model_prompt(const q8_text_model *model, const char *name, q8_bytes *prompt,
                               q8_error *err)
{
    const char *text = name ? NULL : model->default_prompt;
    q8_name_list known = {0};
    for (size_t i = 0; name && i < model->prompt_count; i++) {
        if (strcmp(model->prompts[i].key, name) == 0)
            text = model->prompts[i].value;
        q8_name_list_add(&known, model->prompts[i].key);
    }
    if (!text)
        return q8_fail(err, Q8_EINVAL, "prompt_name: the model has no prompt '%.60s'; it has %s",
                       name, known.length ? known.text : "none");
    *prompt = (q8_bytes){text, strlen(text)};
    return Q8_OK;
}

/* ---- The graph ---- */

enum { EXAMPLE_TEXTS = 2, EXAMPLE_TOKENS = 4 };

static const q8_tensor_spec example[Q8_TEXT_MODEL_INPUTS] = {
    [Q8_INPUT_IDS] = {Q8_INT32, .shape = {1, {EXAMPLE_TOKENS}}},
    [Q8_INPUT_POSITIONS] = {Q8_INT32, .shape = {1, {EXAMPLE_TOKENS}}},
    [Q8_INPUT_TYPES] = {Q8_INT32, .shape = {1, {EXAMPLE_TOKENS}}},
    [Q8_INPUT_OFFSETS] = {Q8_INT32, .shape = {1, {EXAMPLE_TEXTS + 1}}},
    [Q8_INPUT_SKIP] = {Q8_INT32, .shape = {1, {EXAMPLE_TEXTS}}},
};

q8_status q8_text_model_declare_inputs(q8_graph *graph, q8_error *err)
{
    for (q8_slot *slot = graph->slots; slot < graph->slots + graph->slot_count; slot++) {
        if (slot->kind != Q8_SLOT_INPUT)
            continue;
        for (size_t i = 0; i < Q8_TEXT_MODEL_INPUTS; i++) {
            if (strcmp(slot->name, q8_text_input_names[i]) == 0)
                slot->spec = &example[i];
        }
        if (!slot->spec)
            return q8_fail(err, Q8_EINVAL, "a text model has no input '%.100s'", slot->name);
    }
    return Q8_OK;
}

static void survey_graph(q8_text_model *model, const q8_graph *graph, const q8_tensor **tokenizer)
{
    for (size_t i = 0; i < Q8_TEXT_MODEL_INPUTS; i++)
        model->input_slots[i] = Q8_NONE;
    for (size_t i = 0; i < graph->slot_count; i++) {
        const q8_slot *slot = &graph->slots[i];
        if (slot->kind == Q8_SLOT_INPUT)
            model->input_slots[slot->spec - example] = i;
        else if (slot->tensor && strcmp(slot->name, Q8_TOKENIZER_TENSOR) == 0)
            *tokenizer = slot->tensor;
    }
    for (const q8_step *step = graph->steps; step < graph->steps + graph->step_count; step++) {
        const q8_tensor *weight = q8_step_constant(graph, step, "weight");
        if (weight && q8_step_is(step, Q8_ROLE_LAYER))
            model->work_per_token += q8_tensor_bytes(weight); /* a float counts as four */
    }
}

q8_status q8_text_model_load(q8_passes *passes, const q8_graph *graph, const char *settings,
                             q8_text_model **model, q8_error *err)
{
    const q8_tensor *json = NULL;
    q8_text_model *self = *model = q8_alloc(graph->arena, sizeof *self, err);
    Q8_TRY_ALLOC(self, err);
    settings = q8_copy(graph->arena, settings, strlen(settings), err);
    Q8_TRY_ALLOC(settings, err);
    Q8_TRY_IN(read_settings(graph->arena, settings, self, err), err, Q8_TEXT_SETTINGS_KEY);
    self->settings = settings;
    survey_graph(self, graph, &json);
    if (!json || json->dtype != Q8_UINT8 || json->packed)
        return q8_fail(err, Q8_EMISSING, "a text model needs the uint8 vector '%s'",
                       Q8_TOKENIZER_TENSOR);
    return q8_tokenizer_load(passes, (q8_bytes){json->data, q8_tensor_bytes(json)}, graph->arena,
                             &self->tokenizer, err);
}

q8_status q8_text_model_check(q8_text_model *model, const q8_graph *graph,
                              const q8_tensor_spec *specs, q8_error *err)
{
    const q8_tensor_spec *output = &specs[graph->outputs.slots[0]];
    if (graph->outputs.count != 1 || output->dtype != Q8_FLOAT32 || output->shape.rank != 2 ||
        output->shape.dims[0] != EXAMPLE_TEXTS || output->shape.dims[1] == Q8_ANY_LENGTH ||
        output->shape.dims[1] == 0)
        return q8_fail(err, Q8_ESHAPE,
                       "a text model must have one output, with a row of float32 for each text");
    model->width = output->shape.dims[1];
    if (model->task == Q8_TASK_RERANK && model->width != 1)
        return q8_fail(err, Q8_ESHAPE, "a reranker must give one score, not %zu", model->width);
    const q8_tokenizer_sizes sizes = q8_tokenizer_sizes_of(model->tokenizer);
    const size_t specials =
        model->task == Q8_TASK_EMBED ? sizes.single_specials : sizes.pair_specials;
    if (!model->omits_specials && model->max_tokens <= specials)
        return q8_fail(err, Q8_EINVAL,
                       "a limit of %zu tokens leaves none beside the %zu special ones",
                       model->max_tokens, specials);
    return Q8_OK;
}
