/* Reads steps as clients write them into a graph, resolving every name. */
#pragma once

#include "kernels/graph/graph.h"
#include "kernels/ops/table.h"
#include "proto/formats/read.h"

/** Finds "MODEL/TENSOR", and keeps it alive for as long as the graph. */
typedef q8_status q8_tensor_finder(void *context, const char *name, const q8_tensor **out,
                                   q8_error *err);

/** Set the first part and zero the rest. */
typedef struct {
    q8_passes *passes;
    q8_graph *graph;
    q8_value tensors;              /* an OBJECT; each is converted when a step first names it */
    q8_tensor_finder *find_stored; /* NULL for a model: then unbound names can be its inputs */
    void *finder_context;
    bool transposes_weights;
    bool keeps_floats; /* a float weight has the precision float32, unless its step names another */
    bool data_is_integer; /* data without a "dtype" is int32 */

    q8_names bindings;         /* inputs and results, to their slots */
    q8_names tensor_names;     /* to their places in `tensors` */
    size_t (*tensor_slots)[4]; /* for each tensor and way of reading it: 0, or its slot + 1 */
    size_t default_input;
} q8_step_reader;

/** Call it first. `inputs` are the names that the document declares as such. */
q8_status q8_steps_begin(q8_step_reader *reader, q8_strings inputs, q8_error *err);

/** Reads the LIST of a document's steps. */
q8_status q8_steps_read(q8_step_reader *reader, const q8_value *steps, q8_error *err);

/** Reads the arguments of one operator as the only step. */
q8_status q8_steps_read_op(q8_step_reader *reader, const q8_op_def *op, const q8_value *arguments,
                           q8_error *err);

/** Sets the graph's outputs: these names, or the last step's results if there are none. */
q8_status q8_steps_set_outputs(q8_step_reader *reader, q8_strings names, q8_error *err);

/** The slot of the tensor at `index`, read as a weight if `is_weight`. */
q8_status q8_steps_tensor_slot(q8_step_reader *reader, size_t index, bool is_weight, size_t *slot,
                               q8_error *err);

/** True if a step or an output has named the tensor at `index`. */
bool q8_steps_use_tensor(const q8_step_reader *reader, size_t index);

/** True if the step makes real values of an integer weight that nothing scales. */
bool q8_step_takes_codes_as_values(const q8_step *step, const q8_tensor *weight);

/** True for the operators of q8d 0.1.0, and so of the first format of model files. */
bool q8_op_is_in_first_release(const q8_op_def *op);

/** Finds an operator, or fails with the status `failure`. */
q8_status q8_op_lookup(const char *name, q8_status failure, const q8_op_def **op, q8_error *err);

/** Converts the value that a request gives for an input. */
q8_status q8_read_input(q8_passes *passes, const q8_slot *input, const q8_value *value,
                        const q8_tensor **out, q8_error *err);

/** Converts a value into a new tensor. `error_prefix` goes before the message of any failure. */
q8_status q8_read_tensor(q8_passes *passes, const q8_value *value, q8_tensor_reading reading,
                         const char *error_prefix, const q8_tensor **out, q8_error *err);
