/* The steps of text encoders, from a checkpoint's config.json and the names of its tensors. */
#pragma once

#include "proto/model/notes.h"
#include "proto/model/steps.h"
#include "proto/model/text_model.h"

/** Set the first part and zero the rest. */
typedef struct {
    q8_arena *arena;
    const q8_value *tensors, *config; /* OBJECTs */
    const char *folder;               /* what the names of the encoder's tensors begin with */
    /* Its `max_tokens` is the folder's limit, or SIZE_MAX. Its `pooling` is NULL for a checkpoint
     * that ends in its own classification head. The writer fills in what else it knows. */
    q8_text_model *model;
    bool skips_prompt; /* in pooling */

    q8_value steps;     /* a LIST with room for Q8_MAX_STEPS; the last result is named "output" */
    size_t label_count; /* of a head */
    const char *harmless_tensors; /* patterns for those that the steps are right to leave out */
} q8_encoder;

/** Both fail, naming the cause, for whatever they would not compute as the original does. */
q8_status q8_encoder_write_transformer(q8_encoder *encoder, q8_error *err);
q8_status q8_encoder_write_static_table(q8_encoder *encoder, q8_error *err);

/** Fails unless the `model_type` of a config.json is that of a transformer that q8d runs. */
q8_status q8_encoder_check_type(const q8_value *config, q8_error *err);
