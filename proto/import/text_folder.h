/* A Hugging Face or sentence-transformers folder as a text model. */
#pragma once

#include "proto/import/checkpoint.h"

/*
 * What such a folder adds to the metadata of its weights: an OBJECT of "warnings", and, if it can
 * be run, of "steps", "labels", Q8_TEXT_SETTINGS_KEY and Q8_TOKENIZER_TENSOR.
 */
#define Q8_TEXT_FOLDER_KEY "q8d_folder_text"

/**
 * Adds the passes that write that entry, unless the checkpoint is no whole model. What q8d cannot
 * run is no failure: the entry then has only a warning that names the cause.
 */
q8_status q8_text_folder_describe(q8_passes *passes, const q8_checkpoint *checkpoint, q8_body *body,
                                  q8_error *err);

bool q8_text_folder_has_steps(const q8_body *body);

/** Replaces the entry by a warning with the failure in `err`, unless that is a shortage. */
q8_status q8_text_folder_refuse(q8_arena *arena, q8_body *body, q8_error *err);
