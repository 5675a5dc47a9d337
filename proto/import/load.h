/* From a body in any format to a model. */
#pragma once

#include "proto/model/model.h"

enum { Q8_USUAL_PRECISION = -1 }; /* rotated for a text model, and int8 for any other */

/**
 * Builds a model from a document; `body` need be complete only when the passes get here. `*model`
 * is NULL or holds one reference, whether or not this call and its passes succeed.
 * `default_precision` is that or a q8_precision, for a document that states none and that is no
 * model file. If a folder fails as a text model, its body says so afterwards, and it is loaded as a
 * set of weights.
 */
q8_status q8_model_load(q8_passes *passes, const q8_engine *engine, q8_budget *budget,
                        q8_body *body, const q8_value *query, int default_precision,
                        q8_model **model, q8_error *err);
