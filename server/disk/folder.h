/* What a directory holds, told by the names in it. The functions that take a path block. */
#pragma once

#include "proto/import/checkpoint.h"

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

/** The folder that a file lies in, or NULL. */
const char *q8_parent_path(q8_arena *arena, const char *path, q8_error *err);

/* ---- In checkpoint.c ---- */

/** Whether there is something for q8_checkpoint_read() to read, or to refuse with advice. */
bool q8_folder_has_checkpoint(const q8_folder *folder);

/** Adds a file, the shards that an index names, or the checkpoint in a folder. It blocks. */
q8_status q8_checkpoint_read(q8_checkpoint *checkpoint, const char *path, q8_error *err);
