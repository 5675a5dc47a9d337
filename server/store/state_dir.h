/* The directory that keeps uploads. Its functions block, and run one at a time. */
#ifndef Q8_STATE_DIR_H
#define Q8_STATE_DIR_H

#include "proto/formats/output.h"

/** Creates the directory if need be, locks it, and removes temporary files. Close `*fd` to unlock.
 */
q8_status q8_state_dir_open(const char *path, int *fd, q8_error *err);

/**
 * Stores a model's file, or deletes it if `chunks` is NULL. Success means that the change is on
 * disk; after a failure or a crash, the old file or the new one is there, whole.
 */
q8_status q8_state_dir_change(int fd, const char *model, const q8_chunk *chunks, q8_error *err);

#endif
