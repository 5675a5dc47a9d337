/* Calls of a text model. */
#pragma once

#include "proto/call/call.h"

enum {
    Q8_MAX_TEXTS = 2048,
    Q8_PIECE_TOKENS = 512, /* of one run of the steps, unless it has only one text */
};

typedef struct {
    const q8_text *texts; /* they live as long as the call, and do not point into its body */
    size_t count;
    const char *prompt_name; /* or NULL for the model's default */
    bool refuses_long;       /* a text that is too long is Q8_ETOOLONG, and is not cut */
    bool cuts_left;
    const q8_value *options; /* or NULL: an OBJECT of infer's options, such as top_k */
} q8_text_request;

/** Fails with Q8_ETOOLARGE for more than Q8_MAX_TEXTS. */
q8_status q8_check_text_count(size_t count, q8_error *err);

/**
 * For a codec's `decode`, in place of q8_call_bind_model(): adds the passes that tokenize the
 * texts, fill in the call's graph, inputs and `tokens`, and set X-Truncated-Inputs.
 */
q8_status q8_call_bind_texts(q8_call *call, const q8_text_request *request, q8_error *err);

/** Adds the passes that give bound calls of one text model the rows that their graphs take. */
q8_status q8_run_text_model(q8_passes *passes, q8_call *const *calls, size_t count, q8_error *err);
