/* The types and shapes that a model declares for its inputs. */
#pragma once

#include "kernels/graph/graph.h"
#include "proto/formats/read.h"
#include "proto/json/write.h"

/** The key of safetensors metadata that lists them as JSON, as a description does its inputs. An
 * input with tied axes also has its spec's `ties`. */
#define Q8_INPUT_TYPES_KEY "q8d_input_types"

/** Writes an item of that list. */
void q8_write_input_type(q8_json *json, const char *name, const q8_tensor_spec *spec);

/** Gives a spec to each input of the graph. The list has one for each, in their order. */
q8_status q8_declare_inputs(q8_graph *graph, const char *json, q8_error *err);

/** Fails unless a request's tensor suits an input that has a declared type. */
q8_status q8_check_declared(const q8_slot *input, const q8_tensor *given, q8_error *err);

/** Fails unless tied axes have one length. `inputs` has each input's checked tensor, by slot. */
q8_status q8_check_ties(const q8_graph *graph, const q8_tensor *const *inputs, q8_arena *arena,
                        q8_error *err);
