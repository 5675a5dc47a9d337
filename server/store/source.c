#include "server/store/source.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "proto/call/document.h"
#include "proto/call/model_file.h"
#include "server/store/files.h"

static const char stored_extension[] = ".safetensors";
static const char json_extension[] = ".json";
static const char *const extensions[] = {stored_extension, ".npy", ".npz", json_extension};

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

static uint64_t fingerprint_of(const struct stat *info)
{
    const uint64_t parts[] = {info->st_dev, info->st_ino, (uint64_t)info->st_size,
                              (uint64_t)info->st_ctim.tv_sec, (uint64_t)info->st_ctim.tv_nsec};
    uint64_t hash = 0;
    for (size_t i = 0; i < Q8_LENGTH(parts); i++)
        hash = (hash ^ parts[i]) * 0x9E3779B97F4A7C15U;
    return hash | 1;
}

/* A file that cannot be examined is listed too, so that loading it reports why. */
static q8_status add_file(q8_sources *sources, q8_source source, q8_error *err)
{
    const char *slash = strrchr(source.path, '/');
    const char *file = slash ? slash + 1 : source.path;
    const char *extension = known_extension(file);
    struct stat info = {0};
    if (stat(source.path, &info) == 0 && S_ISDIR(info.st_mode))
        return Q8_OK;
    source.fingerprint = fingerprint_of(&info);
    source.name =
        q8_copy(sources->arena, file, strlen(file) - (extension ? strlen(extension) : 0), err);
    if (!source.name)
        return q8_failure(err);
    if (sources->count == sources->capacity) {
        sources->capacity = 2 * sources->count + 8;
        sources->items = q8_resize(sources->arena, sources->items, sources->count * sizeof source,
                                   sources->capacity * sizeof source, err);
        if (!sources->items)
            return q8_failure(err);
    }
    sources->items[sources->count++] = source;
    return Q8_OK;
}

static q8_status add_entry(q8_sources *sources, const char *directory, const char *file,
                           bool is_stored, q8_error *err)
{
    const char *extension = known_extension(file);
    if (file[0] == '.' || !extension || (is_stored && extension != stored_extension))
        return Q8_OK;
    const q8_source source = {.path = q8_sprintf(sources->arena, err, "%s/%s", directory, file),
                              .is_stored = is_stored,
                              .is_optional = extension == json_extension};
    return source.path ? add_file(sources, source, err) : q8_failure(err);
}

q8_status q8_sources_add(q8_sources *sources, const char *path, bool is_stored, q8_error *err)
{
    struct stat info;
    if (stat(path, &info) != 0)
        return q8_file_error(err, "open", path);
    if (!S_ISDIR(info.st_mode))
        return add_file(sources, (q8_source){.path = path, .is_stored = is_stored}, err);
    struct dirent **entries;
    const int count = scandir(path, &entries, NULL, alphasort);
    if (count < 0)
        return q8_file_error(err, "list", path);
    q8_status status = Q8_OK;
    for (int i = 0; i < count; i++) {
        if (status == Q8_OK)
            status = add_entry(sources, path, entries[i]->d_name, is_stored, err);
        free(entries[i]);
    }
    free(entries);
    return status;
}

q8_status q8_source_read(q8_arena *arena, const q8_source *source, q8_source_content *content,
                         q8_error *err)
{
    content->source = source;
    return q8_file_read(arena, source->path, &content->bytes, err);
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

q8_status q8_source_parse(q8_work *work, q8_source_content *content, q8_error *err)
{
    content->is_no_model = content->source->is_optional && !mentions_model(content->bytes);
    Q8_TRY(q8_read_body(work, content->bytes.data, content->bytes.size, &content->body, err));
    return q8_work_then(work, check_body, content, err);
}
