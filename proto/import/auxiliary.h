/*
 * The tensors that quantizers and training tools save with a layer's weight, told by their names.
 */
#pragma once

#include "proto/base/value.h"

/** What to do with a BatchNorm that is left out or mistaken for another layer. */
#define Q8_BATCH_NORM_ADVICE                                                                   \
    "among the layers, batch_norm:P runs it from P.running_mean, P.running_var, P.weight and " \
    "P.bias, and from P.epsilon if that is not 1e-5"

/** What leaving a tensor out does to a model. */
typedef enum {
    Q8_LOSS_NONE,
    Q8_LOSS_SLIGHT,   /* the results differ by rounding */
    Q8_LOSS_DOUBTFUL, /* they are probably not what was meant */
    Q8_LOSS_FATAL,    /* they cannot be right */
} q8_loss;

/** A weight's name, in which the first `layer_length` bytes are shared with its auxiliaries. */
typedef struct {
    const char *text;
    size_t layer_length;
    bool is_in_module; /* as "fc.weight" is and "w1" is not; the layer then ends in its separator */
} q8_weight_name;

q8_weight_name q8_weight_name_of(const char *text);

/** What follows the last '.' or '/'. */
const char *q8_name_leaf(const char *name);

/** True if `name` matches one of `patterns`, which have spaces between them and may hold '*'. */
bool q8_name_is_among(const char *name, const char *patterns);

/**
 * Judges leaving out `tensor` while the weight is used. `is_unscaled` says that its integer codes
 * are taken for real values. `*reason` says what the tensor is, and what to do.
 */
q8_loss q8_auxiliary_loss(q8_weight_name weight, bool is_unscaled, const char *tensor,
                          const char **reason);

/** The same reason for a layer that has its weight only in such a form, or else NULL. */
const char *q8_explain_missing_weight(const q8_value *tensors, const char *layer);
