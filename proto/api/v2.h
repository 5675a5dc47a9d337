/* The Open Inference Protocol: its codec, its descriptions of a model, and what they share. */
#pragma once

#include "proto/call/call.h"

/** With this header, a body is that many bytes of JSON, followed by binary tensors. */
#define Q8_INFERENCE_HEADER_LENGTH "Inference-Header-Content-Length"

/** /v2/models/NAME/infer. */
extern const q8_codec q8_codec_v2;

/** These two write the members of an object. */
void q8_v2_write_metadata(const q8_model *model, q8_json *json);
void q8_v2_write_config(const q8_model *model, q8_json *json);

/** The protocol's versions are strings. */
void q8_v2_write_version(q8_json *json, const char *key, size_t version);

/** The `parameters` of a request or a tensor: an OBJECT, perhaps an empty one. */
q8_status q8_v2_parameters(const q8_value *owner, const q8_value **parameters, q8_error *err);

/* ---- Parts of the codec ---- */

/** The protocol's name of a type, such as "FP32". */
const char *q8_v2_datatype(q8_dtype dtype);
const char *q8_v2_port_datatype(const q8_port *port);

/** An item of a request's `inputs`. */
typedef struct {
    const char *name, *datatype;
    const q8_value *shape;
    const q8_value *data; /* or NULL, and then it has `binary` */
    q8_bytes binary;
} q8_v2_input;

/** Makes a LIST of the strings of a BYTES input. Passes may fill in its items. */
q8_status q8_v2_read_texts(q8_passes *passes, const q8_v2_input *input, q8_value *texts,
                           q8_error *err);

/** An item of a request's `outputs`. */
typedef struct {
    const char *name;
    bool is_binary;
    size_t classes; /* for the classification extension, or 0 */
    size_t ranking; /* the step that finds them, or Q8_NONE if the name is no output of the graph */
} q8_v2_requested;

/** What a request says. It is the call's `codec_state`. */
typedef struct {
    q8_value arguments; /* of the model, as /v1 would have read them */
    const char *id;     /* or NULL */
    bool is_binary;     /* the default for outputs */
    q8_v2_requested *requested;
    size_t requested_count; /* 0 asks for every output */

    struct q8_v2_output *outputs;
    size_t output_count;
} q8_v2_exchange;

q8_status q8_v2_plan_reply(q8_call *call, size_t *bytes, q8_error *err);
q8_status q8_v2_encode(q8_call *call, q8_error *err);

/** A BYTES tensor that names ranked classes: each is LABEL, or VALUE:INDEX[:LABEL]. */
typedef struct {
    q8_classes classes;
    bool has_scores; /* it is a classification, as against labels alone */
    bool is_binary;
    q8_output data; /* the elements: with their lengths, or as the items of a JSON array */
} q8_v2_classes;

/** Adds to a call that is bound a ranking for each classification that it asks for. */
q8_status q8_v2_add_rankings(q8_call *call, q8_error *err);

/** At least the memory that writing them takes; saturating. */
size_t q8_v2_classes_bound(const q8_v2_classes *classes);

/** Adds the passes that fill in `data`. */
q8_status q8_v2_classes_write(q8_passes *passes, q8_v2_classes *classes, q8_error *err);
