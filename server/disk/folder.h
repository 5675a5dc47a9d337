/* What a directory holds, told by the names in it. The functions that take a path block. */
#ifndef Q8_FOLDER_H
#define Q8_FOLDER_H

#include "proto/base/value.h"

/* Names that Hugging Face's libraries give, as patterns for fnmatch(). */
#define Q8_WEIGHTS_FILE "model.safetensors"
#define Q8_INDEX_FILE "*.safetensors.index.json"
#define Q8_SHARD_FILE "*[0-9]-of-[0-9]*.safetensors"
#define Q8_PICKLE_FILE "pytorch_model*.bin"
#define Q8_CONFIG_FILE "config.json"
#define Q8_MODULES_FILE "modules.json"

typedef struct {
    const char *path;
    q8_strings names; /* sorted; hidden ones are left out */
} q8_folder;

q8_status q8_folder_list(q8_arena *arena, const char *path, q8_folder *folder, q8_error *err);

/** The first name that matches, or NULL. */
const char *q8_folder_find(const q8_folder *folder, const char *pattern);

/** The path of an entry, or NULL. */
const char *q8_folder_path(q8_arena *arena, const q8_folder *folder, const char *name,
                           q8_error *err);

/** These follow links, and are false for what does not exist. */
bool q8_is_folder(const char *path);
bool q8_is_special_file(const char *path); /* such as a pipe, which can block for ever */
bool q8_is_same_file(const char *first, const char *second);

bool q8_name_matches(const char *name, const char *pattern);

/** What follows the last slash. */
const char *q8_base_name(const char *path);

/** The folder that a file lies in, or NULL. */
const char *q8_parent_path(q8_arena *arena, const char *path, q8_error *err);

#endif
