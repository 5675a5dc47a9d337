#include "proto/import/metadata.h"

#include <string.h>

#include "proto/classifier/labels.h"
#include "proto/import/text_folder.h"
#include "proto/model/input_types.h"
#include "proto/model/text_model.h"

static const char *text_of(const q8_value *metadata, const char *key)
{
    const q8_value *entry = q8_value_member(metadata, key);
    return entry ? entry->string : "";
}

/* White space counts for nothing. */
static bool begins_with(const char *text, const char *marks)
{
    for (; *marks; marks++, text++) {
        text += strspn(text, " \t\r\n");
        if (*text != *marks)
            return false;
    }
    return true;
}

q8_status q8_metadata_put_first(q8_arena *arena, q8_value *metadata, const char *key,
                                const q8_value *value, q8_error *err)
{
    const q8_value others = *metadata;
    Q8_TRY(q8_fields_new(arena, 1 + others.count, metadata, err));
    q8_fields_put(metadata, key, value);
    for (size_t i = 0; i < others.count; i++)
        q8_fields_put(metadata, others.items[i].key, &others.items[i]);
    return Q8_OK;
}

bool q8_metadata_has_steps(const q8_value *metadata)
{
    /* Single quotes are those of Python's str(), used in place of json.dumps(). */
    static const char *const keys[] = {"\"op\"", "'op'", "\"weight\"", "'weight'"};
    const char *text = text_of(metadata, "steps");
    for (size_t i = 0; i < Q8_LENGTH(keys); i++) {
        if (strstr(text, keys[i]))
            return true;
    }
    return begins_with(text, "[]");
}

static q8_status add_setting(q8_arena *arena, const q8_value *text, const char *key,
                             q8_value *settings, q8_error *err)
{
    if (!text || q8_value_member(settings, key))
        return Q8_OK;
    q8_value value;
    Q8_TRY_IN(q8_read_json_text(arena, text->string, &value, err), err, "__metadata__: %s", key);
    q8_fields_put(settings, key, &value);
    return Q8_OK;
}

/* Gives no strings for text that is not a JSON list of them. */
static q8_status try_strings(q8_arena *arena, const char *text, q8_value *value, q8_strings *out,
                             q8_error *err)
{
    q8_status status = *text ? q8_read_json_text(arena, text, value, err) : Q8_EMISSING;
    if (status == Q8_OK)
        status = q8_read_labels(arena, value, out, err);
    if (status != Q8_OK)
        *out = (q8_strings){0};
    return q8_status_is_shortage(status) ? status : Q8_OK;
}

/* Without steps, outputs can only be tensors of the file. */
static q8_status add_loose_outputs(q8_arena *arena, const q8_body *body, q8_value *settings,
                                   q8_error *err)
{
    q8_value value;
    q8_strings names;
    Q8_TRY(try_strings(arena, text_of(&body->metadata, "outputs"), &value, &names, err));
    bool are_tensors = false;
    for (size_t i = 0; i < names.count; i++)
        are_tensors |= q8_value_member(&body->root, names.items[i]) != NULL;
    if (are_tensors && !q8_value_member(settings, "outputs"))
        q8_fields_put(settings, "outputs", &value);
    return Q8_OK;
}

static q8_status read_loose_labels(q8_arena *arena, const q8_value *metadata, q8_document *document,
                                   q8_error *err)
{
    const char *text = text_of(metadata, "labels");
    q8_value value;
    Q8_TRY(try_strings(arena, text, &value, &document->labels, err));
    const bool is_list = begins_with(text, "[") && !begins_with(text, "[]");
    document->loose_labels = is_list ? Q8_LOOSE_LIST : Q8_LOOSE_VALUE;
    if (!is_list || document->labels.count)
        return Q8_OK;
    return q8_notes_warn(arena, &document->notes,
                         "The labels in the file's metadata are not a JSON list of strings, and "
                         "were ignored",
                         err);
}

static q8_status read_free_form(q8_arena *arena, const q8_body *body, bool replaces_steps,
                                q8_value *settings, q8_document *document, q8_error *err)
{
    if (!q8_value_member(settings, "labels"))
        Q8_TRY(read_loose_labels(arena, &body->metadata, document, err));
    if (replaces_steps)
        return Q8_OK;
    const q8_value *folder_steps = q8_value_member(&body->metadata, Q8_FOLDER_STEPS_KEY);
    if (folder_steps && folder_steps->kind == Q8_VALUE_LIST) {
        q8_fields_put(settings, "steps", folder_steps);
        return Q8_OK;
    }
    if (begins_with(text_of(&body->metadata, "steps"), "[{"))
        Q8_TRY(q8_notes_warn(arena, &document->notes,
                             "The steps in the file's metadata have no \"op\", and were ignored",
                             err));
    return add_loose_outputs(arena, body, settings, err);
}

/* These settings say that the client has its own use for the tensors. */
static bool takes_tensors_apart(const q8_value *settings)
{
    static const char *const keys[] = {"steps", "layers", "inputs", "outputs", "weight_layout"};
    bool is_given = false;
    for (size_t i = 0; i < Q8_LENGTH(keys); i++)
        is_given |= q8_value_member(settings, keys[i]) != NULL;
    return is_given;
}

static void read_text_folder(const q8_value *folder, q8_value *settings, q8_document *document)
{
    static const char *const keys[] = {"steps", "labels"};
    for (size_t i = 0; i < Q8_LENGTH(keys); i++) {
        const q8_value *value = q8_value_member(folder, keys[i]);
        if (value && !q8_value_member(settings, keys[i]))
            q8_fields_put(settings, keys[i], value);
    }
    document->text_settings = text_of(folder, Q8_TEXT_SETTINGS_KEY);
    document->tokenizer = q8_value_member(folder, Q8_TOKENIZER_TENSOR);
}

/* scikit-learn sorts its classes, and people list them in the order of their own data. */
static q8_status doubt_given_labels(q8_arena *arena, const q8_value *metadata,
                                    const q8_value *given, q8_notes *notes, q8_error *err)
{
    q8_value value;
    q8_strings own;
    q8_strings labels;
    q8_names places = {.arena = arena};
    Q8_TRY(try_strings(arena, text_of(metadata, "labels"), &value, &own, err));
    Q8_TRY_IN(q8_read_labels(arena, given, &labels, err), err, "labels");
    for (size_t i = 0; i < own.count; i++)
        Q8_TRY(q8_names_set(&places, own.items[i], i, err));
    for (size_t i = 0; i < labels.count; i++) {
        const size_t place = q8_names_get(&places, labels.items[i]);
        if (place == Q8_NONE || place == i)
            continue;
        q8_error finding;
        q8_error_set(&finding, Q8_OK,
                     "The labels that came with the ONNX file were not in its own order, where "
                     "'%.60s' is class %zu and not %zu; give that file without labels to use its "
                     "own",
                     labels.items[i], place, i);
        return q8_notes_warn(arena, notes, finding.message, err);
    }
    return Q8_OK;
}

q8_status q8_metadata_read(q8_arena *arena, const q8_body *body, q8_value *settings,
                           q8_document *document, q8_error *err)
{
    static const char *const step_keys[] = {"steps", "inputs", "outputs"};
    const q8_value *metadata = &body->metadata;
    if (metadata->count == 0)
        return Q8_OK;
    if (document->is_onnx && takes_tensors_apart(settings))
        return q8_fail(err, Q8_EINVAL,
                       "an ONNX file says what its model does, so leave out layers, steps, inputs, "
                       "outputs and weight_layout");
    const q8_value *labels = q8_value_member(settings, "labels");
    if (document->is_onnx && labels)
        Q8_TRY(doubt_given_labels(arena, metadata, labels, &document->notes, err));
    const bool replaces_steps =
        q8_value_member(settings, "steps") || q8_value_member(settings, "layers");
    const q8_value *folder =
        takes_tensors_apart(settings) ? NULL : q8_value_member(metadata, Q8_TEXT_FOLDER_KEY);
    if (folder && folder->kind == Q8_VALUE_OBJECT)
        Q8_TRY(q8_notes_read(arena, folder, &document->notes, err));
    if (q8_value_member(folder, "steps")) {
        read_text_folder(folder, settings, document);
        return Q8_OK;
    }
    Q8_TRY(q8_notes_read(arena, metadata, &document->notes, err));
    document->activations = q8_value_member(metadata, Q8_ACTIVATIONS_KEY);

    if (!document->is_model_file && !q8_metadata_has_steps(metadata))
        return read_free_form(arena, body, replaces_steps, settings, document, err);
    if (!replaces_steps && q8_value_member(metadata, Q8_TEXT_SETTINGS_KEY))
        document->text_settings = text_of(metadata, Q8_TEXT_SETTINGS_KEY);
    if (!replaces_steps && q8_value_member(metadata, Q8_INPUT_TYPES_KEY))
        document->input_types = text_of(metadata, Q8_INPUT_TYPES_KEY);
    for (size_t i = 0; !replaces_steps && i < Q8_LENGTH(step_keys); i++)
        Q8_TRY(add_setting(arena, q8_value_member(metadata, step_keys[i]), step_keys[i], settings,
                           err));
    return add_setting(arena, q8_value_member(metadata, "labels"), "labels", settings, err);
}
