/* Warnings about the weights that a model does use. */
#pragma once

#include "kernels/graph/graph.h"
#include "proto/model/notes.h"
#include "proto/model/text_model.h"

/** Looks at a document's graph, whose constants are complete and as they were given. */
q8_status q8_doubt_given_scales(const q8_graph *graph, q8_notes *notes, q8_error *err);

/** Looks at a compiled graph, so that a model's file gives the same warnings again. */
q8_status q8_doubt_model(q8_arena *arena, const q8_graph *graph, q8_notes *notes, q8_error *err);

/** Warns if a text model's tokenizer does not fit its tables of ids and types. */
q8_status q8_doubt_tokenizer(q8_arena *arena, const q8_graph *graph, const q8_text_model *text,
                             q8_notes *notes, q8_error *err);
