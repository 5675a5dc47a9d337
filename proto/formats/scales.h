/* The scales that come with a tensor. */
#pragma once

#include "kernels/base/passes.h"
#include "kernels/base/tensor.h"

/**
 * Makes sure that they are finite and positive, once the passes that fill the tensor have run; at
 * once if it and its parameters are small. Quantizers give a row of zeros the scale 0, so that
 * becomes FLT_MIN. If all scales are 0, all codes must stand for 0 anyway.
 */
q8_status q8_settle_scales(q8_passes *passes, q8_tensor *tensor, const char *error_prefix,
                           q8_error *err);
