/* The portable model file and its checksum; docs/models.md defines both. */
#pragma once

#include "proto/model/model.h"

/** Writes the file, which may refer to the model's memory. */
q8_status q8_model_file_write(q8_passes *passes, const q8_model *model, q8_output *out,
                              q8_error *err);

/** True if the body says that q8d wrote it. */
bool q8_is_model_file(const q8_body *body);

/** Checks the format version and the checksum of such a body; any other passes. */
q8_status q8_model_file_verify(q8_passes *passes, const q8_body *body, q8_error *err);

/** Computes `model->checksum` from its texts and tensors. */
q8_status q8_model_set_checksum(q8_passes *passes, q8_model *model, q8_error *err);

/** True for a model file in which a float weight has the precision float32. */
bool q8_model_file_keeps_floats(const q8_body *body);

/** Fails if the file says format 1, which its checksum does not cover, and its model needs more. */
q8_status q8_model_file_check_format(const q8_body *body, const q8_model *model, q8_error *err);
