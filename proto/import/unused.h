/* Judges the tensors of a document that no step uses. */
#pragma once

#include "proto/import/document.h"

/**
 * Call it once `reader` has read the steps and the outputs. Without `drop_unused`, any such tensor
 * is an error. With it, the tensors and any doubts go into the document's notes, and it fails only
 * if the model cannot be right, and is not one that q8d wrote. It also warns of an activation that
 * the document's folder records and the steps leave out.
 */
q8_status q8_review_unused(const q8_step_reader *reader, q8_document *document, q8_error *err);

/** Warns if a set of weights has its scales under names that q8d does not apply. */
q8_status q8_review_weight_set(const q8_graph *graph, q8_document *document, q8_error *err);
