/* Where models come from on disk. */
#pragma once

#include "server/disk/folder.h"

typedef struct {
    const char *name, *path;
    bool is_stored;          /* it lies in the state directory */
    bool is_optional;        /* it is skipped if it turns out to be no model */
    bool is_onnx;            /* found in a folder: it yields its name, and is skipped if it fails */
    uint64_t fingerprint;    /* changes when its files do; never 0 */
    const q8_error *failure; /* or NULL: why its location gives no one model of this name */
} q8_source;

/** Set the first part and zero the rest. */
typedef struct {
    q8_arena *arena;
    const char *state_dir; /* or NULL; it is no checkpoint, even if it lies among the models */

    q8_source *items;
    size_t count, capacity;
} q8_sources;

/** What --models or --state-dir points to. */
typedef struct {
    const char *path;
    const char *name; /* of the one model there, or NULL if models are named after their files */
    bool is_stored;
} q8_location;

/** True if the name ends as that of a file of tensors does. */
bool q8_has_model_extension(const char *file);

/** Reads PATH or NAME=PATH. An argument that exists is a path, whatever it holds. It blocks. */
q8_status q8_location_parse(q8_arena *arena, const char *argument, q8_location *location,
                            q8_error *err);

/**
 * Adds a file or a checkpoint, or else the models in a folder, in name order. What is wrong with a
 * named location concerns only that name, so it becomes a source that fails when read. It blocks.
 */
q8_status q8_sources_add(q8_sources *sources, const q8_location *location, q8_error *err);

/** Moves the ONNX files behind the other sources, which so get their names and memory first. */
q8_status q8_sources_put_onnx_last(q8_sources *sources, q8_error *err);

/** A source on its way into memory. Zero it to begin. */
typedef struct {
    const q8_source *source;
    q8_checkpoint checkpoint;
    q8_body body;
    bool is_no_model; /* an optional source to skip; set even if parsing fails */
} q8_source_content;

/** Reads the files. It blocks. */
q8_status q8_source_read(q8_arena *arena, const q8_source *source, q8_source_content *content,
                         q8_error *err);

/** Adds the passes that make `content->body` of them. It fails for what is no model. */
q8_status q8_source_parse(q8_passes *passes, q8_source_content *content, q8_error *err);
