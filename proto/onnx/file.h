/* An ONNX file, parsed. */
#pragma once

#include "proto/base/element.h"
#include "proto/formats/read.h"
#include "proto/onnx/schema.pb-c.h"

typedef enum { Q8_ONNX_STANDARD, Q8_ONNX_ML, Q8_ONNX_MICROSOFT, Q8_ONNX_DOMAINS } q8_onnx_domain;

typedef struct {
    const Q8Onnx__Tensor *fields;
    q8_bytes raw; /* its little-endian elements, in the file; `data` is NULL if it has none so */
} q8_onnx_tensor;

typedef struct {
    const void **items;
    size_t count, capacity;
} q8_onnx_messages;

/** The names of nodes, tensors and ports in it are valid UTF-8, and of a bounded length. */
typedef struct {
    int64_t opsets[Q8_ONNX_DOMAINS];  /* 0 for a domain that it does not import */
    q8_onnx_messages nodes;           /* Q8Onnx__Node */
    q8_onnx_messages initializers;    /* q8_onnx_tensor */
    q8_onnx_messages inputs, outputs; /* Q8Onnx__Port */
} q8_onnx_file;

q8_status q8_onnx_read_file(q8_passes *passes, q8_bytes bytes, q8_onnx_file *file, q8_error *err);

q8_status q8_onnx_read_tensor(q8_arena *arena, q8_bytes bytes, q8_onnx_tensor *tensor,
                              q8_error *err);

/** An entry of a tensor's external data, such as "location"; or NULL. */
const char *q8_onnx_external_entry(const q8_onnx_tensor *tensor, const char *key);

/** Q8_ONNX_DOMAINS for any other. */
q8_onnx_domain q8_onnx_domain_named(const char *name);

/** The element type of one of ONNX's codes; NULL for strings and for what q8d cannot convert. */
const q8_element *q8_onnx_element(int64_t code);

enum { Q8_ONNX_STRING_CODE = 8 };
