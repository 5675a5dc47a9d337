/*
 * Tensors to bytes. Each function keeps its tensors' place in the output, so writing can go on at
 * once. The tensors are complete when it is called, may be packed, and outlive the output.
 */
#pragma once

#include "proto/formats/read.h"
#include "proto/json/write.h"

/** At least the memory that writing a tensor of this type and shape takes; saturating. */
size_t q8_write_bound(q8_format format, const q8_tensor *tensor);

/** The elements as nested arrays (a bare number at rank 0), or as one flat array. */
q8_status q8_write_json_data(q8_passes *passes, q8_output *out, const q8_tensor *tensor,
                             bool is_flat, q8_error *err);

/** {"dtype": ..., "shape": ..., "data": ...} with any parameters. */
q8_status q8_write_json_tensor(q8_passes *passes, q8_output *out, const q8_tensor *tensor,
                               q8_error *err);

/** The elements, little-endian and row-major. */
q8_status q8_write_raw(q8_passes *passes, q8_output *out, const q8_tensor *tensor, q8_error *err);

q8_status q8_write_npy(q8_passes *passes, q8_output *out, const q8_tensor *tensor, q8_error *err);

typedef struct {
    q8_named_tensor *items;
    size_t count;
} q8_tensor_list;

/**
 * Lists each tensor X without its parameters, and those as X_scale and X_zero_point, shaped so
 * that reading finds their axis again: [1], [N] if it is Q8_NO_AXIS, else X's rank with 1
 * elsewhere. The result is sorted by strcmp(). Two tensors of one name are Q8_EINVAL.
 */
q8_status q8_detach_qparams(q8_arena *arena, q8_tensor_list tensors, q8_tensor_list *out,
                            q8_error *err);

typedef struct {
    const char *key, *value;
} q8_metadata;

/** Detaches parameters, and puts wider types first so that all data is aligned. */
q8_status q8_write_safetensors(q8_passes *passes, q8_output *out, q8_tensor_list tensors,
                               const q8_metadata *metadata, size_t metadata_count, q8_error *err);
