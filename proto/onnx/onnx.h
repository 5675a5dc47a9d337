/* ONNX files, translated to the tensors and steps of a model. */
#pragma once

#include "proto/formats/read.h"

/** A file that holds external data. */
typedef struct {
    const char *name; /* as the ONNX file has it, and so not to be trusted */
    q8_bytes bytes;
} q8_onnx_data_file;

typedef struct {
    q8_onnx_data_file *items;
    size_t count;
} q8_onnx_data_files;

/** Names the files that it needs, each once, for the caller to read. It does not return early. */
q8_status q8_onnx_list_data_files(q8_arena *arena, q8_bytes file, q8_onnx_data_files *files,
                                  q8_error *err);

/**
 * Makes a body like that of a safetensors file with steps in its metadata. It points into `file`
 * and `data_files`. What cannot be translated is Q8_EFORMAT, and a damaged file Q8_EMALFORMED.
 */
q8_status q8_onnx_translate(q8_passes *passes, q8_bytes file, q8_onnx_data_files data_files,
                            q8_body *body, q8_error *err);
