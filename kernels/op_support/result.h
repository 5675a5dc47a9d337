/* The four arguments by which products and sums choose the form of their result. */
#pragma once

#include "kernels/op_support/plan.h"

// clang-format off
#define Q8_RESULT_ARGS                                                                    \
    {.name = "out_type", .kind = Q8_ARG_WORD, .words = q8_dtype_words,                    \
     .default_text = "float32", .help = "The type of the output."},                           \
    {.name = "out_scale", .kind = Q8_ARG_FLOATS,                                          \
     .flags = Q8_ARG_SINGLE | Q8_ARG_FINITE | Q8_ARG_POSITIVE,                            \
     .help = "The scale of a quantized output."},                                         \
    {.name = "out_zero_point", .kind = Q8_ARG_INTEGERS, .flags = Q8_ARG_SINGLE,           \
     Q8_DEFAULT_INT(0), .help = "The zero point of a quantized output."},                   \
    {.name = "activation", .kind = Q8_ARG_WORD, .words = q8_activation_words,             \
     .help = "A function applied to the float32 result, before any quantizing; "          \
             "leaky_relu has its default slope."}
// clang-format on

typedef struct {
    q8_dtype dtype;
    const q8_tensor *scale; /* or NULL */
    const q8_tensor *zero_point;
    bool has_zero_point; /* from the client */
    q8_activation activation;
} q8_result;

/** Reads the four arguments from `args` on. */
q8_result q8_result_from(const q8_arg *args);

typedef enum { Q8_SCALE_UNUSED, Q8_SCALE_OPTIONAL, Q8_SCALE_REQUIRED } q8_scale_use;

/** Plans output 0 with its parameters, once they are seen to be there as `use` says. */
q8_status q8_plan_result(q8_node *node, const q8_result *result, q8_scale_use use,
                         const q8_shape *shape, q8_error *err);

/** For passes. */
static inline float q8_result_scale(const q8_result *result)
{
    return result->scale ? q8_first_float(result->scale) : 1.0F;
}
