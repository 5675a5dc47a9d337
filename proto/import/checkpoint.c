/* Makes one body of the parts of a checkpoint. */
#include <string.h>

#include "kernels/base/names.h"
#include "proto/formats/read.h"
#include "proto/import/checkpoint.h"
#include "proto/import/modules.h"
#include "proto/import/text_folder.h"

const char *const q8_side_file_names[Q8_SIDE_FILES] = {
    [Q8_TOKENIZER] = "tokenizer.json",
    [Q8_TOKENIZER_CONFIG] = "tokenizer_config.json",
    [Q8_VOCABULARY] = "vocab.txt",
    [Q8_ADDED_TOKENS] = "added_tokens.json",
    [Q8_SPECIAL_TOKENS] = "special_tokens_map.json",
    [Q8_MODULE_CONFIG] = "sentence_*_config.json",
};

typedef struct {
    q8_passes *passes;
    q8_checkpoint *checkpoint;
    q8_body *body;
    q8_names owners; /* the members so far, to their parts */
} joiner;

const char *q8_base_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* The end of a part's path that tells it from the others. */
static const char *short_path(const q8_part *part)
{
    return q8_base_name(part->path) - (part->module ? strlen(part->module) + 1 : 0);
}

static q8_status check_against_index(const q8_part *part, q8_error *err)
{
    for (size_t i = 0; part->index && i < part->index->count; i++) {
        const q8_value *entry = &part->index->items[i];
        if (strcmp(entry->string, q8_base_name(part->path)) == 0 &&
            !q8_value_member(&part->body.root, entry->key))
            return q8_fail(err, Q8_EMISSING, "has no tensor '%.100s', though the index says so",
                           entry->key);
    }
    return Q8_OK;
}

static q8_status add_member(joiner *j, size_t owner, const q8_value *member, q8_error *err)
{
    const q8_part *parts = j->checkpoint->parts;
    const char *module = parts[owner].module;
    const char *key =
        module ? q8_sprintf(j->passes->arena, err, "%s.%s", module, member->key) : member->key;
    Q8_TRY_ALLOC(key, err);
    const size_t rival = q8_names_get(&j->owners, key);
    if (rival != Q8_NONE)
        return q8_fail(err, Q8_EMALFORMED, "'%.100s' is also in %s", key, parts[rival].path);
    q8_fields_put(&j->body->root, key, member);
    return q8_names_set(&j->owners, key, owner, err);
}

static q8_status add_part(joiner *j, size_t index, q8_error *err)
{
    const q8_part *part = &j->checkpoint->parts[index];
    const char *file = q8_base_name(part->path);
    const char *dot = strrchr(file, '.');
    const char *stem =
        q8_copy(j->passes->arena, file, dot ? (size_t)(dot - file) : strlen(file), err);
    Q8_TRY_ALLOC(stem, err);
    q8_value members;
    Q8_TRY(q8_fields_of_body(j->passes->arena, &part->body, stem, &members, err));
    for (size_t i = 0; i < members.count; i++)
        Q8_TRY(add_member(j, index, &members.items[i], err));
    for (size_t i = 0; i < part->body.metadata.count; i++) {
        const q8_value *entry = &part->body.metadata.items[i];
        if (!q8_value_member(&j->body->metadata, entry->key))
            q8_fields_put(&j->body->metadata, entry->key, entry);
    }
    return Q8_OK;
}

static q8_status join_several(joiner *j, q8_error *err)
{
    const q8_checkpoint *c = j->checkpoint;
    size_t members = 0;
    size_t entries = 0;
    for (size_t i = 0; i < c->part_count; i++) {
        members += q8_max(c->parts[i].body.root.count, 1);
        entries += c->parts[i].body.metadata.count;
    }
    j->body->format = Q8_FORMAT_SAFETENSORS;
    Q8_TRY(q8_fields_new(j->passes->arena, members, &j->body->root, err));
    Q8_TRY(q8_fields_new(j->passes->arena, entries, &j->body->metadata, err));
    for (size_t i = 0; i < c->part_count; i++) {
        Q8_TRY_IN(add_part(j, i, err), err, "%s", short_path(&c->parts[i]));
    }
    return Q8_OK;
}

static q8_status join(void *context, q8_error *err)
{
    joiner *j = context;
    const q8_checkpoint *c = j->checkpoint;
    for (size_t i = 0; i < c->part_count; i++) {
        Q8_TRY_IN(check_against_index(&c->parts[i], err), err, "%s", short_path(&c->parts[i]));
    }
    if (c->part_count == 1)
        *j->body = c->parts[0].body;
    else
        Q8_TRY(join_several(j, err));
    Q8_TRY(q8_modules_add_steps(j->passes->arena, c, j->body, err));
    return q8_text_folder_describe(j->passes, c, j->body, err);
}

q8_status q8_read_model_body(q8_passes *passes, q8_bytes bytes, q8_onnx_data_files data_files,
                             q8_body *body, q8_error *err)
{
    if (q8_sniff(bytes.data, bytes.size, bytes.size) == Q8_FORMAT_ONNX)
        return q8_onnx_translate(passes, bytes, data_files, body, err);
    return q8_read_body(passes, bytes.data, bytes.size, body, err);
}

q8_status q8_checkpoint_parse(q8_passes *passes, q8_checkpoint *checkpoint, q8_body *body,
                              q8_error *err)
{
    for (size_t i = 0; i < checkpoint->part_count; i++) {
        q8_part *part = &checkpoint->parts[i];
        Q8_TRY_IN(q8_read_model_body(passes, part->bytes, part->data_files, &part->body, err), err,
                  "%s", short_path(part));
        if (part->body.format == Q8_FORMAT_ONNX && checkpoint->part_count > 1)
            return q8_fail(err, Q8_EINVAL, "%s is a whole model in ONNX, so give it alone",
                           short_path(part));
    }
    const joiner state = {passes, checkpoint, body, .owners.arena = passes->arena};
    joiner *j = q8_copy(passes->arena, &state, sizeof state, err);
    return j ? q8_passes_then(passes, join, j, err) : q8_failure(err);
}
