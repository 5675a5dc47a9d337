/* The directory that keeps uploads. Its functions block, and run one at a time. */
#pragma once

#include "proto/base/output.h"

/** Set `path`, and `fd` to -1. */
typedef struct {
    const char *path;
    int fd; /* of the directory that is locked */
} q8_state_dir;

/** Creates the directory if need be, locks it, and removes temporary files. */
q8_status q8_state_dir_open(q8_state_dir *dir, q8_error *err);

void q8_state_dir_close(q8_state_dir *dir);

/**
 * Stores a model's file, or deletes it if `chunks` is NULL. Success means that the change is on
 * disk in the directory that `path` names now, which is the one that a restart would read. After
 * a failure or a crash, the old file or the new one is there, whole.
 */
q8_status q8_state_dir_change(q8_state_dir *dir, const char *model, const q8_chunk *chunks,
                              q8_error *err);

/** Fails unless the model could be loaded again. */
q8_status q8_state_dir_check_file(q8_state_dir *dir, const char *model, q8_error *err);
