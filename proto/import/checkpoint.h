/* The files of one model: a single file, or a folder as Hugging Face's libraries save it. */
#pragma once

#include "kernels/base/names.h"
#include "proto/onnx/onnx.h"

/* Names that Hugging Face's libraries give, as patterns for fnmatch(). */
#define Q8_WEIGHTS_FILE "model.safetensors"
#define Q8_INDEX_FILE "*.safetensors.index.json"
#define Q8_SHARD_FILE "*[0-9]-of-[0-9]*.safetensors"
#define Q8_PICKLE_FILE "pytorch_model*.bin"
#define Q8_ONNX_FILE "model.onnx"
#define Q8_CONFIG_FILE "config.json"
#define Q8_MODULES_FILE "modules.json"
#define Q8_LIBRARY_CONFIG_FILE "config_sentence_transformers.json"

/** The files beside a config.json that a text model may need. */
enum {
    Q8_TOKENIZER,
    Q8_TOKENIZER_CONFIG,
    Q8_VOCABULARY,
    Q8_ADDED_TOKENS,
    Q8_SPECIAL_TOKENS,
    Q8_MODULE_CONFIG,
    Q8_SIDE_FILES,
};

extern const char *const q8_side_file_names[Q8_SIDE_FILES];

/** A file of tensors, or a model document. */
typedef struct {
    const char *path;
    const char *module;    /* or NULL: the subfolder that its tensors are named after */
    const q8_value *index; /* or NULL: a weight_map that names this file */
    q8_bytes bytes;
    q8_bytes config;                    /* the config.json beside it */
    q8_bytes side_files[Q8_SIDE_FILES]; /* `data` is NULL for those that are not there */
    q8_onnx_data_files data_files;      /* that an ONNX file names */
    q8_body body;
} q8_part;

/** An entry of a sentence-transformers modules.json. */
typedef struct {
    const char *type; /* its class, without the package */
    q8_bytes config;  /* its config.json; `data` is NULL if it has none */
    size_t part;      /* the first that holds its weights, or Q8_NONE */
} q8_module;

/** Set `arena` and zero the rest. */
typedef struct {
    q8_arena *arena;
    const char *named_path; /* the last one given to q8_checkpoint_read(); only it may be a pipe */
    q8_part *parts;
    size_t part_count, part_capacity;
    q8_module *modules; /* in the order that they run */
    size_t module_count, module_capacity;
    q8_bytes library_config;  /* `data` is NULL if there is none */
    const char *unread;       /* or NULL: why that file or a side file could not be read */
    const char *custom_class; /* or NULL: that of a module from outside sentence-transformers */
    q8_strings paths_read;    /* of the parts, and of the files that describe them */
    size_t path_capacity;
} q8_checkpoint;

/** What follows the last slash. */
const char *q8_base_name(const char *path);

/** q8_read_body(), or for an ONNX file its translation. */
q8_status q8_read_model_body(q8_passes *passes, q8_bytes bytes, q8_onnx_data_files data_files,
                             q8_body *body, q8_error *err);

/**
 * Adds the passes that make one body of all parts, of which there is at least one. Among several,
 * a .npy file's tensor is named by its stem.
 */
q8_status q8_checkpoint_parse(q8_passes *passes, q8_checkpoint *checkpoint, q8_body *body,
                              q8_error *err);
