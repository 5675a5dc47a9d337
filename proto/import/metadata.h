/* Tells q8d's settings in safetensors metadata from other programs' entries of the same names. */
#pragma once

#include "proto/import/document.h"

/*
 * What a folder's JSON files add to the metadata of its weights: a LIST of its steps, and an
 * OBJECT from the name of each weight to the operator that is its layer's activation.
 */
#define Q8_FOLDER_STEPS_KEY "q8d_folder_steps"
#define Q8_ACTIVATIONS_KEY "q8d_folder_activations"

/** Adds such an entry before the others, so that it hides any of the same name in the file. */
q8_status q8_metadata_put_first(q8_arena *arena, q8_value *metadata, const char *key,
                                const q8_value *value, q8_error *err);

/** True if its "steps" are meant for q8d, with or without mistakes. */
bool q8_metadata_has_steps(const q8_value *metadata);

/**
 * Adds to the OBJECT `settings`, which has room, those that it lacks and the body's metadata has.
 * Steps in `settings` replace those of the file, with the inputs and outputs that go with them.
 * Also fills in the document's `notes`, `loose_labels`, `activations`, `input_types`,
 * `text_settings` and `tokenizer`.
 */
q8_status q8_metadata_read(q8_arena *arena, const q8_body *body, q8_value *settings,
                           q8_document *document, q8_error *err);
