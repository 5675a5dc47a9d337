/* The codecs of q8d's own routes. */
#pragma once

#include "proto/call/call.h"

/** /v1/ops/OP, /v1/run, /v1/models/NAME/infer and /v1/models/NAME/tensor. */
extern const q8_codec q8_codec_op, q8_codec_run, q8_codec_infer, q8_codec_tensor;

/** /v1/models/NAME/infer for a text model. */
extern const q8_codec q8_codec_infer_texts;

/** Writes the members of the reply of GET /v1/ops. */
void q8_describe_ops(q8_json *json);

/* ---- What they share ---- */

q8_status q8_v1_read(q8_call *call, q8_error *err);
q8_status q8_v1_plan_reply(q8_call *call, size_t *bytes, q8_error *err);
q8_status q8_v1_encode(q8_call *call, q8_error *err);
