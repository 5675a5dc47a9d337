/* Blocking file operations, for start-up, the disk worker and the offline commands. */
#pragma once

#include "proto/base/output.h"
#include "proto/formats/read.h"

/** Fails with "cannot ACTION 'PATH'" and the reason in errno. */
q8_status q8_file_error(q8_error *err, const char *action, const char *path);

/** Reads a whole file into one allocation, with a NUL after it. */
q8_status q8_file_read(q8_arena *arena, const char *path, q8_bytes *out, q8_error *err);

/** Creates or empties `name` in the directory `dir_fd`, writes the chunks and syncs them. */
q8_status q8_file_write(int dir_fd, const char *name, const q8_chunk *chunks, q8_error *err);
