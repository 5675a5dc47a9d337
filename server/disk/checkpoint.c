/* Finds the files of a checkpoint and reads them. */
#include <string.h>

#include "kernels/base/names.h"
#include "proto/formats/read.h"
#include "proto/import/config.h"
#include "server/disk/files.h"
#include "server/disk/folder.h"

/* A NULL path is taken for the failed allocation that `err` describes. */
static q8_status read_file(q8_checkpoint *c, const char *path, q8_bytes *bytes, q8_error *err)
{
    q8_strings *paths = &c->paths_read;
    Q8_TRY_ALLOC(path, err);
    if (path != c->named_path && q8_is_special_file(path))
        return q8_fail(err, Q8_EFORMAT, "'%s' is not a regular file", path);
    paths->items =
        q8_grow(c->arena, paths->items, paths->count, &c->path_capacity, sizeof path, err);
    Q8_TRY_ALLOC(paths->items, err);
    paths->items[paths->count++] = path;
    return q8_file_read(c->arena, path, bytes, err);
}

static q8_status read_json(q8_checkpoint *c, const char *path, q8_value *value, q8_error *err)
{
    q8_bytes bytes = {0};
    q8_body body;
    q8_passes passes = {.arena = c->arena};
    Q8_TRY(read_file(c, path, &bytes, err));
    if (q8_read_body(&passes, bytes.data, bytes.size, &body, err) != Q8_OK ||
        q8_passes_finish(&passes, err) != Q8_OK)
        return q8_fail_in(err, "%s", q8_base_name(path));
    *value = body.root;
    return Q8_OK;
}

/* A checkpoint may come from anywhere, so the names in it must not lead out of its folder. */
static q8_status check_entry_name(const q8_value *name, q8_error *err)
{
    if (name->kind != Q8_VALUE_STRING)
        return q8_fail(err, Q8_EMALFORMED, "is %s; expected a name", q8_value_describe(name));
    if (!name->string[0] || name->string[0] == '.' || strchr(name->string, '/'))
        return q8_fail(err, Q8_EMALFORMED,
                       "'%.100s' is outside the folder, or hidden; expected a plain name",
                       name->string);
    return Q8_OK;
}

static q8_status read_external_data(q8_checkpoint *c, q8_part *onnx, q8_error *err)
{
    const q8_folder folder = {.path = q8_parent_path(c->arena, onnx->path, err)};
    Q8_TRY_ALLOC(folder.path, err);
    Q8_TRY(q8_onnx_list_data_files(c->arena, onnx->bytes, &onnx->data_files, err));
    for (size_t i = 0; i < onnx->data_files.count; i++) {
        q8_onnx_data_file *file = &onnx->data_files.items[i];
        const q8_value name = q8_string_value(file->name);
        if (check_entry_name(&name, err) != Q8_OK ||
            read_file(c, q8_folder_path(c->arena, &folder, file->name, err), &file->bytes, err) !=
                Q8_OK)
            return q8_fail_in(err, "external data");
    }
    return Q8_OK;
}

/* ---- Ways to read a file. `like` holds what is known of its parts beforehand. ---- */

typedef q8_status reader(q8_checkpoint *c, const char *path, q8_part like, q8_error *err);

static q8_status read_part(q8_checkpoint *c, const char *path, q8_part like, q8_error *err)
{
    like.path = path;
    Q8_TRY(read_file(c, path, &like.bytes, err));
    if (q8_sniff(like.bytes.data, like.bytes.size, like.bytes.size) == Q8_FORMAT_ONNX)
        Q8_TRY_IN(read_external_data(c, &like, err), err, "%s", q8_base_name(path));
    c->parts = q8_grow(c->arena, c->parts, c->part_count, &c->part_capacity, sizeof like, err);
    Q8_TRY_ALLOC(c->parts, err);
    c->parts[c->part_count++] = like;
    return Q8_OK;
}

static q8_status read_shards(q8_checkpoint *c, const char *path, q8_part like, q8_error *err)
{
    const char *index_name = q8_base_name(path);
    const q8_folder folder = {.path = q8_parent_path(c->arena, path, err)};
    Q8_TRY_ALLOC(folder.path, err);
    q8_value root;
    Q8_TRY(read_json(c, path, &root, err));
    like.index = q8_value_member(&root, "weight_map");
    if (!like.index || like.index->kind != Q8_VALUE_OBJECT || like.index->count == 0)
        return q8_fail(err, Q8_EMALFORMED, "%s: expected a \"weight_map\" from tensors to files",
                       index_name);
    q8_names seen = {.arena = c->arena};
    for (size_t i = 0; i < like.index->count; i++) {
        const q8_value *shard = &like.index->items[i];
        Q8_TRY_IN(check_entry_name(shard, err), err, "%s: the shard of '%.100s'", index_name,
                  shard->key);
        if (q8_names_get(&seen, shard->string) != Q8_NONE)
            continue;
        Q8_TRY(q8_names_set(&seen, shard->string, i, err));
        Q8_TRY_IN(read_part(c, q8_folder_path(c->arena, &folder, shard->string, err), like, err),
                  err, "a shard that %s names", index_name);
    }
    return Q8_OK;
}

static q8_status refuse_lone_shard(q8_checkpoint *c, const char *path, q8_part like, q8_error *err)
{
    (void)c, (void)like;
    return q8_fail(err, Q8_EMISSING, "%s is a shard, but model.safetensors.index.json is missing",
                   q8_base_name(path));
}

/* ---- Folders ---- */

typedef struct {
    const char *pattern;
    reader *read;
    bool is_sole; /* two such files would be two checkpoints */
} layout;

/* The first that a folder has counts. A pickle is read so that parsing says what to do with it. */
static const layout layouts[] = {
    {Q8_WEIGHTS_FILE, read_part, true},        {Q8_INDEX_FILE, read_shards, true},
    {Q8_SHARD_FILE, refuse_lone_shard, false}, {"*.safetensors", read_part, true},
    {Q8_PICKLE_FILE, read_part, false},
};

static const layout *layout_of(const q8_folder *folder)
{
    for (size_t i = 0; i < Q8_LENGTH(layouts); i++) {
        if (q8_folder_find(folder, layouts[i].pattern))
            return &layouts[i];
    }
    return NULL;
}

bool q8_folder_has_checkpoint(const q8_folder *folder)
{
    return layout_of(folder) || q8_folder_find(folder, Q8_MODULES_FILE);
}

static q8_status check_sole(const q8_folder *folder, const char *pattern, q8_error *err)
{
    q8_name_list names = {0};
    size_t count = 0;
    for (size_t i = 0; i < folder->names.count; i++) {
        if (q8_name_matches(folder->names.items[i], pattern)) {
            q8_name_list_add(&names, folder->names.items[i]);
            count++;
        }
    }
    if (count > 1)
        return q8_fail(err, Q8_ECONFLICT,
                       "a folder holds one checkpoint, but this one has %s; name the one to use "
                       "%s, or give each its own folder",
                       names.text, Q8_WEIGHTS_FILE);
    return Q8_OK;
}

static q8_status read_if_there(q8_checkpoint *c, const q8_folder *folder, const char *pattern,
                               q8_bytes *bytes, q8_error *err)
{
    const char *name = q8_folder_find(folder, pattern);
    return name ? read_file(c, q8_folder_path(c->arena, folder, name, err), bytes, err) : Q8_OK;
}

/* Only a text model needs such a file, so the weights can be used without it. */
static q8_status read_for_text(q8_checkpoint *c, const q8_folder *folder, const char *pattern,
                               q8_bytes *bytes, q8_error *err)
{
    q8_error failure;
    if (read_if_there(c, folder, pattern, bytes, &failure) == Q8_OK)
        return Q8_OK;
    if (q8_status_is_shortage(failure.status))
        return (*err = failure).status;
    *bytes = (q8_bytes){0};
    c->unread = q8_sprintf(c->arena, err, "%s", failure.message);
    return c->unread ? Q8_OK : q8_failure(err);
}

/* Reads the weights that lie in the folder itself, if there are any. */
static q8_status read_weights(q8_checkpoint *c, const q8_folder *folder, const char *module,
                              q8_error *err)
{
    const layout *found = layout_of(folder);
    if (!found)
        return Q8_OK;
    if (found->is_sole)
        Q8_TRY(check_sole(folder, found->pattern, err));
    q8_part like = {.module = module};
    Q8_TRY(read_if_there(c, folder, Q8_CONFIG_FILE, &like.config, err));
    for (size_t i = 0; i < Q8_SIDE_FILES; i++) {
        if (i != Q8_VOCABULARY || !like.side_files[Q8_TOKENIZER].data)
            Q8_TRY(read_for_text(c, folder, q8_side_file_names[i], &like.side_files[i], err));
    }
    const char *path =
        q8_folder_path(c->arena, folder, q8_folder_find(folder, found->pattern), err);
    return path ? found->read(c, path, like, err) : q8_failure(err);
}

/* Releases have moved the classes between packages, so only the last name counts. */
static const char *module_type(const q8_value *entry)
{
    const q8_value *type = q8_value_member(entry, "type");
    if (!type || type->kind != Q8_VALUE_STRING)
        return "(no type)";
    const char *dot = strrchr(type->string, '.');
    return dot ? dot + 1 : type->string;
}

static q8_status read_subfolder(q8_checkpoint *c, const q8_folder *parent, const q8_value *name,
                                q8_module *module, q8_error *err)
{
    Q8_TRY_IN(check_entry_name(name, err), err, "%s: path", Q8_MODULES_FILE);
    const char *path = q8_folder_path(c->arena, parent, name->string, err);
    Q8_TRY_ALLOC(path, err);
    /* Git does not keep the empty folder of a module that has no weights. */
    q8_folder folder = {0};
    if (q8_is_folder(path))
        Q8_TRY(q8_folder_list(c->arena, path, &folder, err));
    if (layout_of(&folder)) {
        module->part = c->part_count;
        return read_weights(c, &folder, name->string, err);
    }
    if (strcmp(module->type, "Dense") == 0)
        return q8_fail(err, Q8_EMISSING, "%s names the layer %s, but it has no %s", Q8_MODULES_FILE,
                       name->string, Q8_WEIGHTS_FILE);
    return read_if_there(c, &folder, Q8_CONFIG_FILE, &module->config, err);
}

/* `own_part` holds the weights of the folder itself, or is Q8_NONE. */
static q8_status read_module(q8_checkpoint *c, const q8_folder *folder, size_t own_part,
                             const q8_value *entry, q8_error *err)
{
    q8_module module = {.type = module_type(entry), .part = Q8_NONE};
    const char *class_name = q8_config_text(entry, "type", "");
    if (!q8_starts_with(class_name, strlen(class_name), "sentence_transformers."))
        c->custom_class = class_name;
    const q8_value *name = q8_value_member(entry, "path");
    if (!name ||
        (name->kind == Q8_VALUE_STRING && (!name->string[0] || strcmp(name->string, ".") == 0)))
        module.part = own_part;
    else
        Q8_TRY(read_subfolder(c, folder, name, &module, err));
    if (module.part != Q8_NONE)
        module.config = c->parts[module.part].config;
    c->modules =
        q8_grow(c->arena, c->modules, c->module_count, &c->module_capacity, sizeof module, err);
    Q8_TRY_ALLOC(c->modules, err);
    c->modules[c->module_count++] = module;
    return Q8_OK;
}

/* sentence-transformers keeps later layers in subfolders. */
static q8_status read_modules(q8_checkpoint *c, const q8_folder *folder, size_t own_part,
                              q8_error *err)
{
    q8_value modules;
    Q8_TRY(read_json(c, q8_folder_path(c->arena, folder, Q8_MODULES_FILE, err), &modules, err));
    for (size_t i = 0; i < modules.count; i++)
        Q8_TRY(read_module(c, folder, own_part, &modules.items[i], err));
    return Q8_OK;
}

static q8_status no_checkpoint(const q8_checkpoint *c, const char *path, q8_error *err)
{
    q8_name_list types = {0};
    for (size_t i = 0; i < c->module_count; i++)
        q8_name_list_add(&types, c->modules[i].type);
    if (types.length)
        return q8_fail(err, Q8_EMISSING,
                       "the folder '%s' holds no checkpoint: none of its modules (%s) has a %s; "
                       "where one has subfolders, as a Router has, name one of those",
                       path, types.text, Q8_WEIGHTS_FILE);
    return q8_fail(err, Q8_EMISSING,
                   "the folder '%s' holds no checkpoint; expected %s, or shards with an index",
                   path, Q8_WEIGHTS_FILE);
}

static q8_status read_folder(q8_checkpoint *c, const char *path, q8_error *err)
{
    const size_t parts_before = c->part_count;
    q8_folder folder;
    Q8_TRY(q8_folder_list(c->arena, path, &folder, err));
    if (!q8_folder_has_checkpoint(&folder) && q8_folder_find(&folder, Q8_ONNX_FILE))
        return read_part(c, q8_folder_path(c->arena, &folder, Q8_ONNX_FILE, err), (q8_part){0},
                         err);
    Q8_TRY(read_weights(c, &folder, NULL, err));
    Q8_TRY(read_for_text(c, &folder, Q8_LIBRARY_CONFIG_FILE, &c->library_config, err));
    if (q8_folder_find(&folder, Q8_MODULES_FILE))
        Q8_TRY(read_modules(c, &folder, layout_of(&folder) ? parts_before : Q8_NONE, err));
    return c->part_count == parts_before ? no_checkpoint(c, path, err) : Q8_OK;
}

q8_status q8_checkpoint_read(q8_checkpoint *checkpoint, const char *path, q8_error *err)
{
    checkpoint->named_path = path;
    if (q8_is_folder(path))
        return read_folder(checkpoint, path, err);
    reader *read = q8_name_matches(path, Q8_INDEX_FILE) ? read_shards : read_part;
    return read(checkpoint, path, (q8_part){0}, err);
}
