#include "proto/import/text_folder.h"

#include <string.h>

#include "proto/import/auxiliary.h"
#include "proto/import/config.h"
#include "proto/import/encoder.h"
#include "proto/import/metadata.h"
#include "proto/import/modules.h"
#include "proto/text/lists.h"

typedef struct {
    q8_arena *arena;
    const q8_checkpoint *checkpoint;
    const q8_part *part; /* of the encoder */
    q8_body *body;
    q8_value config, files[Q8_SIDE_FILES]; /* those that have been parsed */
    q8_tokenizer_file split; /* its tokenizer.json; the long lists are not parsed here */
    q8_bytes tokenizer;
    q8_encoder encoder;
    q8_text_model model;
    q8_value labels;
    q8_notes notes;
} text_folder;

static bool has_module(const text_folder *f, size_t index, const char *type)
{
    const q8_checkpoint *c = f->checkpoint;
    return index < c->module_count && strcmp(c->modules[index].type, type) == 0;
}

static bool is_static(const text_folder *f)
{
    return has_module(f, 0, "StaticEmbedding") ||
           strcmp(q8_config_text(&f->config, "model_type", ""), "model2vec") == 0;
}

static q8_status read_side_file(text_folder *f, size_t file, q8_error *err)
{
    const q8_bytes text = file == Q8_TOKENIZER ? f->split.rest : f->part->side_files[file];
    const char *name =
        file == Q8_MODULE_CONFIG ? "sentence_bert_config.json" : q8_side_file_names[file];
    return q8_config_read(f->arena, text, name, &f->files[file], err);
}

/* ---- The tokenizer ---- */

static q8_status convert_vocabulary(text_folder *f, q8_error *err)
{
    const q8_bytes *files = f->part->side_files;
    const q8_value *config = &f->files[Q8_TOKENIZER_CONFIG];
    const char *type = q8_config_text(&f->config, "model_type", "");
    const char *class_name = q8_config_text(config, "tokenizer_class",
                                            q8_config_text(&f->config, "tokenizer_class", type));
    const bool is_plain = q8_name_is_among(
        class_name, "bert distilbert BertTokenizer BertTokenizerFast DistilBertTokenizer*");
    if (!files[Q8_VOCABULARY].data || !is_plain || files[Q8_ADDED_TOKENS].data)
        return q8_fail(err, Q8_EMISSING,
                       "it has no tokenizer.json, nor the plain vocab.txt of a BertTokenizer; "
                       "AutoTokenizer's save_pretrained() writes the first");
    /* Older versions name the special tokens in a file of their own, which then goes first. */
    q8_value settings;
    const q8_value *parts[] = {&f->files[Q8_SPECIAL_TOKENS], config};
    if (!q8_value_member(config, "added_tokens_decoder"))
        Q8_TRY(read_side_file(f, Q8_SPECIAL_TOKENS, err));
    Q8_TRY(q8_fields_new(f->arena, parts[0]->count + parts[1]->count, &settings, err));
    for (size_t i = 0; i < Q8_LENGTH(parts); i++) {
        for (size_t j = 0; parts[i]->kind == Q8_VALUE_OBJECT && j < parts[i]->count; j++)
            q8_fields_put(&settings, parts[i]->items[j].key, &parts[i]->items[j]);
    }
    return q8_vocab_to_tokenizer_json(f->arena, files[Q8_VOCABULARY], &settings, &f->tokenizer,
                                      err);
}

/* Versions of transformers differ in which of the two files they believe. */
static q8_status compare_tokenizer_files(text_folder *f, q8_error *err)
{
    static const char *const settings[][3] = {
        {"do_lower_case", "normalizer", "lowercase"},
        {"strip_accents", "normalizer", "strip_accents"},
        {"tokenize_chinese_chars", "normalizer", "handle_chinese_chars"},
        {"add_prefix_space", "pre_tokenizer", "add_prefix_space"},
    };
    for (size_t i = 0; i < Q8_LENGTH(settings); i++) {
        const q8_value *stated = q8_value_member(&f->files[Q8_TOKENIZER_CONFIG], settings[i][0]);
        const q8_value *used = q8_value_member(
            q8_value_member(&f->files[Q8_TOKENIZER], settings[i][1]), settings[i][2]);
        if (!stated || !used || stated->kind != Q8_VALUE_BOOL || used->kind != Q8_VALUE_BOOL ||
            stated->truth == used->truth)
            continue;
        const char *warning =
            q8_sprintf(f->arena, err,
                       "tokenizer_config.json has %s %s, but tokenizer.json, which q8d follows, "
                       "has the opposite",
                       settings[i][0], stated->truth ? "true" : "false");
        Q8_TRY_ALLOC(warning, err);
        Q8_TRY(q8_notes_warn(f->arena, &f->notes, warning, err));
    }
    return Q8_OK;
}

static q8_status find_tokenizer(text_folder *f, q8_error *err)
{
    f->tokenizer = f->part->side_files[Q8_TOKENIZER];
    return f->tokenizer.data ? compare_tokenizer_files(f, err) : convert_vocabulary(f, err);
}

/* ---- Settings ---- */

static q8_status read_library_config(text_folder *f, const q8_value *config, q8_error *err)
{
    const bool has_head = f->encoder.label_count;
    q8_text_model *model = &f->model;
    Q8_TRY(q8_config_require(config, "model_type",
                             has_head ? "CrossEncoder" : "SentenceTransformer", err));
    Q8_TRY(q8_config_refuse(config, "truncate_dim", err));
    Q8_TRY(q8_text_prompts_read(f->arena, q8_value_member(config, "prompts"), model, err));
    q8_bytes prompt;
    Q8_TRY(q8_text_model_prompt(model, q8_config_text(config, "default_prompt_name", NULL), &prompt,
                                err));
    model->default_prompt = prompt.data;
    return Q8_OK;
}

static q8_status read_module_config(text_folder *f, q8_error *err)
{
    static const char *const refused[] = {"processing_kwargs", "query_length", "document_length",
                                          "query_expansion",   "model_args",   "tokenizer_args",
                                          "config_args"};
    const q8_value *config = &f->files[Q8_MODULE_CONFIG];
    for (size_t i = 0; i < Q8_LENGTH(refused); i++)
        Q8_TRY(q8_config_refuse(config, refused[i], err));
    Q8_TRY(q8_config_require(config, "transformer_task",
                             "feature-extraction sequence-classification", err));
    f->model.lowercases = q8_config_has(config, "do_lower_case");
    Q8_TRY(q8_config_count(config, "max_seq_length", &f->model.max_tokens, err));
    return f->model.max_tokens ? Q8_OK : q8_fail(err, Q8_EINVAL, "max_seq_length: is 0");
}

static q8_status read_transformer_settings(text_folder *f, q8_error *err)
{
    const q8_value *config = &f->files[Q8_TOKENIZER_CONFIG];
    /* A tokenizer that has no limit writes a huge number, which is no count. */
    (void)q8_config_count(config, "model_max_length", &f->model.max_tokens, &(q8_error){0});
    if (q8_config_has(config, "truncation_side"))
        f->model.cuts_left = strcmp(q8_config_text(config, "truncation_side", ""), "left") == 0;
    Q8_TRY_IN(q8_config_refuse(config, "split_special_tokens", err), err, "tokenizer_config.json");
    Q8_TRY_IN(read_module_config(f, err), err, "sentence_bert_config.json");
    return Q8_OK;
}

/* transformers gives a model the types of a pair's tokens only if the tokenizer lists them. */
static q8_status read_token_types(text_folder *f, q8_error *err)
{
    const q8_value *config = &f->files[Q8_TOKENIZER_CONFIG];
    const char *class_name = q8_config_text(config, "tokenizer_class", "BertTokenizer");
    bool is_listed =
        !q8_name_is_among(class_name, "DistilBert* *Roberta* MPNet* TokenizersBackend");
    if (q8_config_has(config, "model_input_names")) {
        q8_strings names;
        Q8_TRY_IN(
            q8_value_strings(f->arena, q8_value_member(config, "model_input_names"), &names, err),
            err, "tokenizer_config.json: model_input_names");
        is_listed = false;
        for (size_t i = 0; i < names.count; i++)
            is_listed |= strcmp(names.items[i], "token_type_ids") == 0;
    } else if (!f->model.ignores_types && q8_name_is_among(class_name, "PreTrainedTokenizer*")) {
        Q8_TRY(q8_notes_warn(f->arena, &f->notes,
                             "The second text of a pair has its own token type, as in transformers "
                             "4 but not in 5; settle it with model_input_names in "
                             "tokenizer_config.json",
                             err));
    }
    f->model.ignores_types |= !is_listed;
    return Q8_OK;
}

/* The old form has a flag for each mode, and the new one a name or a list of them. */
static q8_status read_pooling(text_folder *f, const q8_module *module, q8_error *err)
{
    static const char *const modes[][2] = {
        {"cls", "pooling_mode_cls_token"},
        {"max", "pooling_mode_max_tokens"},
        {"mean", "pooling_mode_mean_tokens"},
        {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"},
        {"weightedmean", "pooling_mode_weightedmean_tokens"},
        {"lasttoken", "pooling_mode_lasttoken"},
    };
    q8_value config;
    if (!module->config.data)
        return q8_fail(err, Q8_EMISSING, "there is no %s", Q8_CONFIG_FILE);
    Q8_TRY(q8_config_read(f->arena, module->config, Q8_CONFIG_FILE, &config, err));
    q8_strings named = {0};
    if (q8_config_has(&config, "pooling_mode"))
        Q8_TRY(q8_value_strings(f->arena, q8_value_member(&config, "pooling_mode"), &named, err));
    size_t count = named.count;
    for (size_t i = 0; i < Q8_LENGTH(modes); i++) {
        const bool is_flagged = !named.count && q8_config_has(&config, modes[i][1]);
        if (is_flagged || (named.count && strcmp(named.items[0], modes[i][0]) == 0))
            f->model.pooling = modes[i][0];
        count += is_flagged;
    }
    if (count != 1)
        return q8_fail(err, Q8_EFORMAT, "it has %zu modes, and q8d runs one", count);
    if (!f->model.pooling)
        return q8_fail(err, Q8_EFORMAT, "pooling_mode: '%.60s' is not supported", named.items[0]);
    int includes_prompt = true;
    Q8_TRY(q8_fields_word(&config, "include_prompt", q8_flag_words, &includes_prompt, err));
    f->encoder.skips_prompt = !includes_prompt;
    return Q8_OK;
}

static q8_status read_labels(text_folder *f, q8_error *err)
{
    const size_t count = f->encoder.label_count;
    const q8_value *names = q8_value_member(&f->config, "id2label");
    const char *problem = q8_config_text(&f->config, "problem_type", "");
    if (names && names->count != count)
        return q8_fail(err, Q8_ESHAPE, "id2label has %zu labels, but the head has %zu outputs",
                       names->count, count);
    if (count > 1 && strcmp(problem, "regression") == 0)
        Q8_TRY(q8_notes_warn(f->arena, &f->notes,
                             "The head is a regression, so only its raw scores have a meaning",
                             err));
    f->model.task = count == 1 ? Q8_TASK_RERANK : Q8_TASK_CLASSIFY;
    f->model.is_multi_label = strcmp(problem, "multi_label_classification") == 0;
    Q8_TRY(q8_value_container(f->arena, Q8_VALUE_LIST, count, &f->labels, err));
    for (size_t i = 0; i < count; i++) {
        const char *unnamed = q8_sprintf(f->arena, err, "LABEL_%zu", i);
        Q8_TRY_ALLOC(unnamed, err);
        const char *label =
            names ? q8_config_text(names, unnamed + strlen("LABEL_"), NULL) : unnamed;
        if (!label)
            return q8_fail(err, Q8_EINVAL, "id2label has no name for the output %zu", i);
        f->labels.items[i] = q8_string_value(label);
    }
    return Q8_OK;
}

/* ---- Steps ---- */

/* Without a Pooling module, the class that saved the checkpoint tells what it is for. */
static q8_status choose_ending(text_folder *f, q8_error *err)
{
    const q8_value *classes = q8_value_member(&f->config, "architectures");
    const bool is_named = classes && classes->kind == Q8_VALUE_LIST && classes->count &&
                          classes->items[0].kind == Q8_VALUE_STRING;
    const char *class_name = is_named ? classes->items[0].string : "Model";
    if (q8_name_is_among(class_name, "*ForSequenceClassification") &&
        f->checkpoint->module_count <= 1)
        return Q8_OK;
    if (f->checkpoint->module_count)
        return q8_fail(err, Q8_EFORMAT, "no Pooling module follows its Transformer");
    if (!q8_name_is_among(class_name, "*Model *ForMaskedLM *ForPreTraining"))
        return q8_fail(err, Q8_EFORMAT, "q8d does not run the head of %.60s", class_name);
    f->model.pooling = "mean";
    return q8_notes_warn(f->arena, &f->notes,
                         "The folder has no " Q8_MODULES_FILE ", so an embedding is the mean of "
                         "its tokens, as sentence-transformers assumes; some models need "
                         "another pooling",
                         err);
}

/* Each of these two sets `*next_module` to the first module that it leaves to be written. */

static q8_status write_transformer(text_folder *f, size_t *next_module, q8_error *err)
{
    Q8_TRY(read_side_file(f, Q8_TOKENIZER_CONFIG, err));
    Q8_TRY(read_side_file(f, Q8_MODULE_CONFIG, err));
    Q8_TRY(read_transformer_settings(f, err));
    *next_module = 2;
    if (has_module(f, 1, "Pooling"))
        Q8_TRY_IN(read_pooling(f, &f->checkpoint->modules[1], err), err, "Pooling");
    else
        Q8_TRY(choose_ending(f, err));
    const bool has_head = !f->model.pooling;
    Q8_TRY(q8_encoder_write_transformer(&f->encoder, err));
    if (!has_head)
        return Q8_OK;
    Q8_TRY(read_token_types(f, err));
    return read_labels(f, err);
}

/* sentence-transformers leaves a static table's limit to its tokenizer. */
static q8_status write_static_table(text_folder *f, size_t *next_module, q8_error *err)
{
    const q8_value *truncation = q8_value_member(&f->files[Q8_TOKENIZER], "truncation");
    Q8_TRY_IN(q8_config_count(truncation, "max_length", &f->model.max_tokens, err), err,
              "tokenizer.json: truncation");
    Q8_TRY(q8_encoder_write_static_table(&f->encoder, err));
    *next_module = f->model.is_normalized && has_module(f, 1, "Normalize") ? 2 : 1;
    return Q8_OK;
}

/* Something that no step uses may be an adapter, or a part of a newer architecture. */
static q8_status check_tensors_are_known(const text_folder *f, q8_error *err)
{
    const q8_value *steps = &f->encoder.steps;
    q8_names used = {.arena = f->arena};
    for (const q8_value *step = steps->items; step < steps->items + steps->count; step++) {
        for (const q8_value *arg = step->items; arg < step->items + step->count; arg++) {
            if (arg->kind == Q8_VALUE_STRING)
                Q8_TRY(q8_names_set(&used, arg->string, 0, err));
        }
    }
    for (size_t i = 0; i < f->body->root.count; i++) {
        const char *name = f->body->root.items[i].key;
        const bool is_idle_head =
            has_module(f, 1, "Pooling") && q8_name_is_among(name, "*classifier.*");
        if (q8_names_get(&used, name) == Q8_NONE && !is_idle_head &&
            !q8_name_is_among(name, f->encoder.harmless_tensors))
            return q8_fail(err, Q8_EFORMAT, "q8d does not know what its tensor '%.100s' is for",
                           name);
    }
    return Q8_OK;
}

static q8_status translate(text_folder *f, q8_error *err)
{
    const q8_checkpoint *c = f->checkpoint;
    const char *subfolder = c->part_count > 1 ? f->part->module : NULL;
    f->model = (q8_text_model){.max_tokens = SIZE_MAX, .default_prompt = ""};
    f->encoder =
        (q8_encoder){f->arena, &f->body->root, &f->config, .model = &f->model,
                     .folder = subfolder ? q8_sprintf(f->arena, err, "%s.", subfolder) : ""};
    Q8_TRY_ALLOC(f->encoder.folder, err);
    if (c->unread)
        return q8_fail(err, Q8_EMISSING, "%s", c->unread);
    Q8_TRY(read_side_file(f, Q8_TOKENIZER, err));
    const q8_value *truncation = q8_value_member(&f->files[Q8_TOKENIZER], "truncation");
    f->model.cuts_left = strcmp(q8_config_text(truncation, "direction", ""), "Left") == 0;
    size_t next = 0;
    Q8_TRY((is_static(f) ? write_static_table : write_transformer)(f, &next, err));
    Q8_TRY(q8_modules_continue(c, next, &f->encoder, &f->notes, err));
    Q8_TRY(check_tensors_are_known(f, err));
    q8_value library;
    Q8_TRY(q8_config_read(f->arena, c->library_config, Q8_LIBRARY_CONFIG_FILE, &library, err));
    Q8_TRY_IN(read_library_config(f, &library, err), err, Q8_LIBRARY_CONFIG_FILE);
    Q8_TRY(find_tokenizer(f, err));
    return c->custom_class
               ? q8_fail(err, Q8_EFORMAT, "its module %.100s is custom code", c->custom_class)
               : Q8_OK;
}

/* ---- The entry in the metadata ---- */

static q8_status describe_model(const text_folder *f, q8_value *entry, q8_error *err)
{
    const char *settings = q8_text_settings_write(f->arena, &f->model, err);
    const q8_shape shape = {1, {f->tokenizer.size}};
    q8_value tokenizer;
    Q8_TRY_ALLOC(settings, err);
    Q8_TRY(q8_read_raw(f->arena, f->tokenizer.data, f->tokenizer.size, "uint8", &shape, &tokenizer,
                       err));
    q8_fields_put(entry, "steps", &f->encoder.steps);
    if (f->labels.count)
        q8_fields_put(entry, "labels", &f->labels);
    q8_fields_put_string(entry, Q8_TEXT_SETTINGS_KEY, settings);
    q8_fields_put(entry, Q8_TOKENIZER_TENSOR, &tokenizer);
    return Q8_OK;
}

static q8_status put_entry(q8_arena *arena, const q8_notes *notes, q8_value *entry, q8_body *body,
                           q8_error *err)
{
    q8_value warnings;
    Q8_TRY(q8_notes_list_warnings(arena, notes, &warnings, err));
    q8_fields_put(entry, Q8_WARNINGS_KEY, &warnings);
    return q8_metadata_put_first(arena, &body->metadata, Q8_TEXT_FOLDER_KEY, entry, err);
}

bool q8_text_folder_has_steps(const q8_body *body)
{
    return q8_value_member(q8_value_member(&body->metadata, Q8_TEXT_FOLDER_KEY), "steps");
}

q8_status q8_text_folder_refuse(q8_arena *arena, q8_body *body, q8_error *err)
{
    if (q8_status_is_shortage(err->status))
        return q8_failure(err);
    const q8_error cause = *err;
    q8_notes notes = {0};
    q8_value entry;
    const char *warning = q8_sprintf(arena, err, Q8_NO_TEXT_MODEL "%s", cause.message);
    Q8_TRY_ALLOC(warning, err);
    Q8_TRY(q8_notes_warn(arena, &notes, warning, err));
    Q8_TRY(q8_fields_new(arena, 1, &entry, err));
    return put_entry(arena, &notes, &entry, body, err);
}

static q8_status describe(void *context, q8_error *err)
{
    text_folder *f = context;
    q8_value entry;
    if (translate(f, err) != Q8_OK)
        return q8_text_folder_refuse(f->arena, f->body, err);
    Q8_TRY(q8_fields_new(f->arena, 5, &entry, err));
    Q8_TRY(describe_model(f, &entry, err));
    return put_entry(f->arena, &f->notes, &entry, f->body, err);
}

/* Any whole model has a model_type, and more tensors than one layer. */
static bool is_encoder(const text_folder *f)
{
    return is_static(f) || has_module(f, 0, "Transformer") ||
           (q8_config_has(&f->config, "model_type") && f->body->root.count > 2);
}

static q8_status check_kind(const text_folder *f, q8_error *err)
{
    const q8_checkpoint *c = f->checkpoint;
    if (is_static(f))
        return Q8_OK;
    if (c->module_count && !has_module(f, 0, "Transformer"))
        return q8_fail(err, Q8_EFORMAT, "q8d cannot run its first module, %.60s",
                       c->modules[0].type);
    if (!f->part->config.data)
        return q8_fail(err, Q8_EMISSING, "it has no %s", Q8_CONFIG_FILE);
    return q8_encoder_check_type(&f->config, err);
}

q8_status q8_text_folder_describe(q8_passes *passes, const q8_checkpoint *checkpoint, q8_body *body,
                                  q8_error *err)
{
    q8_arena *arena = passes->arena;
    const size_t part = checkpoint->module_count ? checkpoint->modules[0].part : 0;
    if (part == Q8_NONE || q8_metadata_has_steps(&body->metadata))
        return Q8_OK;
    text_folder *f = q8_alloc(arena, sizeof *f, err);
    Q8_TRY_ALLOC(f, err);
    *f = (text_folder){arena, checkpoint, &checkpoint->parts[part], .body = body};
    if (q8_config_read(arena, f->part->config, Q8_CONFIG_FILE, &f->config, err) != Q8_OK)
        return body->root.count > 2 || q8_status_is_shortage(err->status)
                   ? q8_text_folder_refuse(arena, body, err)
                   : Q8_OK;
    if (!is_encoder(f))
        return Q8_OK;
    if (check_kind(f, err) != Q8_OK)
        return q8_text_folder_refuse(arena, body, err);
    const q8_bytes tokenizer = f->part->side_files[Q8_TOKENIZER];
    if (tokenizer.data && q8_split_tokenizer_file(passes, tokenizer, &f->split, err) != Q8_OK)
        return q8_text_folder_refuse(arena, body, err);
    return q8_passes_then(passes, describe, f, err);
}
