/* Values that training tools write for degenerate cases, turned into ones that operators take. */
#pragma once

#include "proto/model/steps.h"

/* Each replaces a member of a document's tensors, or leaves it for its reader to judge. */

/** Repeats a bias that is a bare number, or a lone zero, for each of `outputs`. */
q8_status q8_spread_bias(q8_arena *arena, q8_value *bias, size_t outputs, q8_error *err);

/** Gives constant features a deviation of 1, as scikit-learn does, and counts them. Nothing but
 * zeros is left alone: that is a tensor which was never filled in. */
q8_status q8_replace_zero_deviations(q8_arena *arena, q8_value *std, size_t *zeros, q8_error *err);
