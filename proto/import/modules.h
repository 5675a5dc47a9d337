/* The modules of sentence-transformers, whose order and settings only its JSON files record. */
#pragma once

#include "proto/import/checkpoint.h"
#include "proto/import/encoder.h"

/**
 * Writes into the metadata of a checkpoint's body the steps of its modules, or of the Dense layer
 * that it is, with the activations of its layers and any warnings. Modules that q8d cannot run make
 * it a set of weights. A body with steps of its own is left alone.
 */
q8_status q8_modules_add_steps(q8_arena *arena, const q8_checkpoint *checkpoint, q8_body *body,
                               q8_error *err);

/** Adds to an encoder's steps those of the modules from `first` on, and any warnings to `notes`. */
q8_status q8_modules_continue(const q8_checkpoint *checkpoint, size_t first, q8_encoder *encoder,
                              q8_notes *notes, q8_error *err);
