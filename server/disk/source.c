#include "server/disk/source.h"

#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/import/document.h"
#include "proto/model/model_file.h"
#include "server/disk/files.h"

static const char stored_extension[] = ".safetensors";
static const char json_extension[] = ".json";
static const char onnx_extension[] = ".onnx";
static const char *const extensions[] = {stored_extension, ".npy", ".npz", json_extension,
                                         onnx_extension};

/* The entry of `extensions` that a file name ends in, or NULL. */
static const char *known_extension(const char *file)
{
    const char *dot = strrchr(file, '.');
    for (size_t i = 0; dot && i < Q8_LENGTH(extensions); i++) {
        if (strcmp(dot, extensions[i]) == 0)
            return extensions[i];
    }
    return NULL;
}

bool q8_has_model_extension(const char *file)
{
    return known_extension(file) && known_extension(file) != onnx_extension;
}

/* ---- Fingerprints ---- */

/* Down to the files of a sentence-transformers module. */
enum { FOLDER_LEVELS = 2 };

static void mix_in(uint64_t *hash, const struct stat *info)
{
    const uint64_t parts[] = {info->st_dev, info->st_ino, (uint64_t)info->st_size,
                              (uint64_t)info->st_ctim.tv_sec, (uint64_t)info->st_ctim.tv_nsec};
    for (size_t i = 0; i < Q8_LENGTH(parts); i++) {
        *hash = (*hash ^ parts[i]) * 0x9E3779B97F4A7C15U;
        *hash ^= *hash >> 32;
    }
}

/* What cannot be examined counts as empty, so that loading it reports why. */
// NOLINTNEXTLINE(misc-no-recursion): `levels` bounds it
static q8_status mix_in_path(q8_arena *arena, const char *path, int levels, uint64_t *hash,
                             q8_error *err)
{
    struct stat info = {0};
    const bool is_folder = stat(path, &info) == 0 && S_ISDIR(info.st_mode);
    mix_in(hash, &info);
    if (!is_folder || levels == 0 || access(path, R_OK) != 0)
        return Q8_OK;
    q8_folder folder;
    Q8_TRY(q8_folder_list(arena, path, &folder, err));
    for (size_t i = 0; i < folder.names.count; i++) {
        const char *entry = q8_folder_path(arena, &folder, folder.names.items[i], err);
        Q8_TRY_ALLOC(entry, err);
        Q8_TRY(mix_in_path(arena, entry, levels - 1, hash, err));
    }
    return Q8_OK;
}

/* ---- Listing ---- */

/* `root` is the file or the folder that all of the source's files are in. */
static q8_status add_source(q8_sources *sources, q8_source source, const char *root, q8_error *err)
{
    Q8_TRY_ALLOC(source.name, err);
    Q8_TRY(mix_in_path(sources->arena, root, FOLDER_LEVELS, &source.fingerprint, err));
    /* Exporters give these names to external data. */
    for (const char *joint = "._"; *joint && known_extension(root) == onnx_extension; joint++) {
        const char *data = q8_sprintf(sources->arena, err, "%s%cdata", root, *joint);
        Q8_TRY_ALLOC(data, err);
        Q8_TRY(mix_in_path(sources->arena, data, 0, &source.fingerprint, err));
    }
    source.fingerprint |= 1;
    sources->items = q8_grow(sources->arena, sources->items, sources->count, &sources->capacity,
                             sizeof source, err);
    Q8_TRY_ALLOC(sources->items, err);
    sources->items[sources->count++] = source;
    return Q8_OK;
}

static q8_status add_file(q8_sources *sources, q8_source source, q8_error *err)
{
    const char *file = q8_base_name(source.path);
    const char *extension = known_extension(file);
    source.name =
        q8_copy(sources->arena, file, strlen(file) - (extension ? strlen(extension) : 0), err);
    return add_source(sources, source, source.path, err);
}

/* A link keeps its own name, but "." and ".." stand for that of their folder. */
static const char *folder_name(q8_arena *arena, const char *path, q8_error *err)
{
    char buffer[PATH_MAX];
    snprintf(buffer, sizeof buffer, "%s", path);
    const char *name = basename(buffer);
    if ((strcmp(name, ".") == 0 || strcmp(name, "..") == 0) && realpath(path, buffer))
        name = basename(buffer);
    return q8_copy(arena, name, strlen(name), err);
}

/* `path` is the folder, or the index in it. */
static q8_status add_checkpoint(q8_sources *sources, const char *path, const char *folder,
                                q8_error *err)
{
    Q8_TRY_ALLOC(folder, err);
    const q8_source source = {.name = folder_name(sources->arena, folder, err), .path = path};
    return add_source(sources, source, folder, err);
}

/* A folder that cannot be listed is a source, so that loading it reports why; lost+found is not. */
static q8_status add_subfolder(q8_sources *sources, const char *path, q8_error *err)
{
    if (sources->state_dir && q8_is_same_file(path, sources->state_dir))
        return Q8_OK;
    q8_folder folder;
    q8_error ignored;
    const bool is_listed = q8_folder_list(sources->arena, path, &folder, &ignored) == Q8_OK;
    const bool is_source = is_listed ? q8_folder_has_checkpoint(&folder)
                                     : q8_model_check_name(q8_base_name(path), &ignored) == Q8_OK;
    if (is_source || !is_listed || !q8_folder_find(&folder, Q8_ONNX_FILE))
        return is_source ? add_checkpoint(sources, path, path, err) : Q8_OK;
    const q8_source onnx = {
        .name = folder_name(sources->arena, path, err), .path = path, .is_onnx = true};
    return add_source(sources, onnx, path, err);
}

static q8_status add_entry(q8_sources *sources, const q8_folder *folder, const char *name,
                           bool is_stored, q8_error *err)
{
    const char *path = q8_folder_path(sources->arena, folder, name, err);
    Q8_TRY_ALLOC(path, err);
    if (q8_is_folder(path))
        return is_stored ? Q8_OK : add_subfolder(sources, path, err);
    const char *extension = known_extension(name);
    if (!extension || (is_stored && extension != stored_extension) || q8_is_special_file(path))
        return Q8_OK;
    const q8_source source = {.path = path,
                              .is_stored = is_stored,
                              .is_optional = extension == json_extension,
                              .is_onnx = extension == onnx_extension};
    return add_file(sources, source, err);
}

/* Weights alone do not show it, since each might be a model of its own. */
static bool is_one_checkpoint(const q8_folder *folder)
{
    return q8_folder_find(folder, Q8_INDEX_FILE) || q8_folder_find(folder, Q8_MODULES_FILE) ||
           (q8_folder_find(folder, Q8_CONFIG_FILE) &&
            (q8_folder_find(folder, Q8_WEIGHTS_FILE) || q8_folder_find(folder, Q8_PICKLE_FILE)));
}

static q8_status add_path(q8_sources *sources, const char *path, bool is_stored, q8_error *err)
{
    if (access(path, F_OK) != 0)
        return q8_file_error(err, "open", path);
    if (q8_name_matches(path, Q8_INDEX_FILE))
        return add_checkpoint(sources, path, q8_parent_path(sources->arena, path, err), err);
    if (!q8_is_folder(path))
        return add_file(sources, (q8_source){.path = path, .is_stored = is_stored}, err);
    q8_folder folder;
    Q8_TRY(q8_folder_list(sources->arena, path, &folder, err));
    if (!is_stored && is_one_checkpoint(&folder))
        return add_checkpoint(sources, path, path, err);
    for (size_t i = 0; i < folder.names.count; i++)
        Q8_TRY(add_entry(sources, &folder, folder.names.items[i], is_stored, err));
    return Q8_OK;
}

/* JSON files may prove to be no models, so loading them shows whether they clash. */
static q8_status name_sources(q8_sources *sources, size_t first, const q8_location *location,
                              q8_error *err)
{
    if (sources->count == first)
        return q8_fail(err, Q8_ENOTFOUND, "'%s' holds no model to name '%s'", location->path,
                       location->name);
    q8_name_list files = {0};
    size_t count = 0;
    bool has_others = false;
    for (size_t i = first; i < sources->count; i++)
        has_others |= !sources->items[i].is_onnx;
    for (q8_source *s = &sources->items[first]; s < sources->items + sources->count; s++) {
        s->name = location->name;
        if (!s->is_optional && !(s->is_onnx && has_others)) {
            q8_name_list_add(&files, q8_base_name(s->path));
            count++;
        }
    }
    if (count > 1)
        return q8_fail(err, Q8_ECONFLICT,
                       "'%s=' names one model, but '%s' holds %zu; give the path of one, or leave "
                       "the name out to serve them all: %s",
                       location->name, location->path, count, files.text);
    return Q8_OK;
}

q8_status q8_sources_add(q8_sources *sources, const q8_location *location, q8_error *err)
{
    const size_t first = sources->count;
    const q8_status status = add_path(sources, location->path, location->is_stored, err);
    if (!location->name ||
        (status == Q8_OK && name_sources(sources, first, location, err) == Q8_OK))
        return status;
    const q8_error *failure = q8_copy(sources->arena, err, sizeof *err, err);
    Q8_TRY_ALLOC(failure, err);
    err->status = Q8_OK;
    sources->count = first;
    const q8_source source = {.name = location->name, .path = location->path, .failure = failure};
    return add_source(sources, source, location->path, err);
}

q8_status q8_sources_put_onnx_last(q8_sources *sources, q8_error *err)
{
    q8_source *onnx = q8_alloc(sources->arena, sources->count * sizeof *onnx, err);
    Q8_TRY_ALLOC(onnx, err);
    size_t others = 0;
    size_t count = 0;
    for (size_t i = 0; i < sources->count; i++) {
        const q8_source source = sources->items[i];
        *(source.is_onnx ? &onnx[count++] : &sources->items[others++]) = source;
    }
    for (size_t i = 0; i < count; i++)
        sources->items[others + i] = onnx[i];
    return Q8_OK;
}

q8_status q8_location_parse(q8_arena *arena, const char *argument, q8_location *location,
                            q8_error *err)
{
    *location = (q8_location){.path = argument};
    const size_t length = strcspn(argument, "=/");
    if (argument[length] != '=' || access(argument, F_OK) == 0)
        return Q8_OK;
    location->path = argument + length + 1;
    location->name = q8_copy(arena, argument, length, err);
    return location->name ? q8_model_check_name(location->name, err) : q8_failure(err);
}

/* ---- Reading ---- */

q8_status q8_source_read(q8_arena *arena, const q8_source *source, q8_source_content *content,
                         q8_error *err)
{
    content->source = source;
    content->checkpoint.arena = arena;
    if (source->failure)
        return q8_fail(err, source->failure->status, "%s", source->failure->message);
    return q8_checkpoint_read(&content->checkpoint, source->path, err);
}

/* Configuration files and sample requests lie beside models, and are JSON too. */
static bool is_model_document(const q8_value *root)
{
    for (size_t i = 0; root->kind == Q8_VALUE_OBJECT && i < root->count; i++) {
        const q8_value *member = &root->items[i];
        if ((strcmp(member->key, "steps") == 0 && member->kind == Q8_VALUE_LIST &&
             q8_value_member(&member->items[0], "op")) ||
            (strcmp(member->key, "tensors") == 0 && member->kind == Q8_VALUE_OBJECT) ||
            (strncmp(member->key, "input", strlen("input")) != 0 && q8_value_is_matrix(member)))
            return true;
    }
    return false;
}

/* For JSON that does not parse, this tells a broken model from another program's file. */
static bool mentions_model(q8_bytes bytes)
{
    static const char *const keys[] = {"\"op\"", "\"tensors\"", "\"weight\""};
    for (size_t i = 0; i < Q8_LENGTH(keys); i++) {
        if (memmem(bytes.data, bytes.size, keys[i], strlen(keys[i])))
            return true;
    }
    return false;
}

static q8_status check_body(void *context, q8_error *err)
{
    q8_source_content *content = context;
    content->is_no_model = content->source->is_optional &&
                           !is_model_document(&content->body.root) &&
                           !q8_value_member(&content->body.root, "weight");
    if (content->is_no_model)
        return q8_fail(err, Q8_EFORMAT, "this is no model document");
    if (content->source->is_stored && !q8_is_model_file(&content->body))
        return q8_fail(err, Q8_ECORRUPT, "q8d did not write this file, or it is damaged");
    return Q8_OK;
}

q8_status q8_source_parse(q8_passes *passes, q8_source_content *content, q8_error *err)
{
    content->is_no_model =
        content->source->is_optional && !mentions_model(content->checkpoint.parts[0].bytes);
    Q8_TRY(q8_checkpoint_parse(passes, &content->checkpoint, &content->body, err));
    return q8_passes_then(passes, check_body, content, err);
}
