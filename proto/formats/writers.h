/* What the writers share. */
#pragma once

#include "proto/formats/write.h"

/** Gives the row-major elements; at once unless they are packed and more than Q8_SMALL_TENSOR. */
q8_status q8_tensor_elements(q8_passes *passes, const q8_tensor *tensor, const void **elements,
                             q8_error *err);

/** The memory that the JSON text of a tensor and its parameters takes at most; saturating. */
size_t q8_json_text_bound(const q8_tensor *tensor);
