#include "server/disk/folder.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "server/disk/files.h"

static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

static q8_status copy_names(q8_arena *arena, struct dirent **entries, q8_strings *names,
                            q8_error *err)
{
    names->items = q8_alloc(arena, names->count * sizeof(char *), err);
    Q8_TRY_ALLOC(names->items, err);
    for (size_t i = 0; i < names->count; i++) {
        names->items[i] = q8_copy(arena, entries[i]->d_name, strlen(entries[i]->d_name), err);
        Q8_TRY_ALLOC(names->items[i], err);
    }
    return Q8_OK;
}

q8_status q8_folder_list(q8_arena *arena, const char *path, q8_folder *folder, q8_error *err)
{
    *folder = (q8_folder){.path = path};
    struct dirent **entries;
    const int count = scandir(path, &entries, is_visible, alphasort);
    if (count < 0)
        return q8_file_error(err, "list", path);
    folder->names.count = (size_t)count;
    const q8_status status = copy_names(arena, entries, &folder->names, err);
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free(entries);
    return status;
}

const char *q8_folder_find(const q8_folder *folder, const char *pattern)
{
    for (size_t i = 0; i < folder->names.count; i++) {
        if (q8_name_matches(folder->names.items[i], pattern))
            return folder->names.items[i];
    }
    return NULL;
}

const char *q8_folder_path(q8_arena *arena, const q8_folder *folder, const char *name,
                           q8_error *err)
{
    const bool has_slash = !*q8_base_name(folder->path);
    return q8_sprintf(arena, err, "%s%s%s", folder->path, has_slash ? "" : "/", name);
}

bool q8_is_folder(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

bool q8_is_special_file(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && !S_ISREG(info.st_mode) && !S_ISDIR(info.st_mode);
}

bool q8_is_same_file(const char *first, const char *second)
{
    struct stat a;
    struct stat b;
    return stat(first, &a) == 0 && stat(second, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

bool q8_name_matches(const char *name, const char *pattern)
{
    return fnmatch(pattern, name, 0) == 0;
}

const char *q8_parent_path(q8_arena *arena, const char *path, q8_error *err)
{
    const size_t length = (size_t)(q8_base_name(path) - path);
    return length ? q8_copy(arena, path, length, err) : ".";
}
