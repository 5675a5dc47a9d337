/* A model as the Open Inference Protocol describes it: its metadata, and Triton's configuration. */
#include "proto/api/v2.h"

/* Clients need a positive number to batch at all. The limits of a call are on memory and work. */
enum { ADVERTISED_BATCH_SIZE = 65536 };

/* How a list of ports is spelled. */
typedef struct {
    const char *type_key, *type_prefix, *text_type, *shape_key;
    int first_axis;
    bool marks_optional;
} dialect;

static void write_ports(q8_json *json, const char *key, q8_ports ports, const dialect *words)
{
    q8_json_array(json, key);
    for (const q8_port *port = ports.items; port < ports.items + ports.count; port++) {
        q8_json_object(json, NULL);
        q8_json_string(json, "name", port->name);
        q8_output_printf(q8_json_item(json, words->type_key), "\"%s%s\"", words->type_prefix,
                         q8_v2_port_datatype(port));
        q8_json_shape(json, words->shape_key, &port->spec.shape, words->first_axis);
        q8_json_close(json);
    }
    q8_json_close(json);
}

static void write_text_input(q8_json *json, const char *name, bool is_optional,
                             const dialect *words)
{
    q8_json_object(json, NULL);
    q8_json_string(json, "name", name);
    q8_json_string(json, words->type_key, words->text_type);
    q8_json_shape(json, words->shape_key, &(q8_shape){1, {Q8_ANY_LENGTH}}, 0);
    if (is_optional && words->marks_optional)
        q8_json_bool(json, "optional", true);
    q8_json_close(json);
}

static void write_inputs(q8_json *json, const char *key, const q8_model *model,
                         const dialect *words)
{
    if (!model->text) {
        write_ports(json, key, model->inputs, words);
        return;
    }
    q8_json_array(json, key);
    write_text_input(json, "input", false, words);
    if (model->text->task != Q8_TASK_EMBED)
        write_text_input(json, "pair", true, words);
    q8_json_close(json);
}

void q8_v2_write_version(q8_json *json, const char *key, size_t version)
{
    char text[Q8_LONGEST_SIZE + Q8_PRINT_SLACK];
    *q8_print_integer(text, (int64_t)version) = '\0';
    q8_json_string(json, key, text);
}

void q8_v2_write_metadata(const q8_model *model, q8_json *json)
{
    static const dialect words = {"datatype", "", "BYTES", "shape", 0, false};
    q8_json_string(json, "name", model->name);
    q8_json_array(json, "versions");
    q8_v2_write_version(json, NULL, model->version);
    q8_json_close(json);
    q8_json_string(json, "platform", "q8d");
    write_inputs(json, "inputs", model, &words);
    write_ports(json, "outputs", model->outputs, &words);
}

static bool have_batch_axis(q8_ports ports)
{
    for (size_t i = 0; i < ports.count; i++) {
        const q8_shape *shape = &ports.items[i].spec.shape;
        if (shape->rank < 2 || shape->dims[0] != Q8_ANY_LENGTH)
            return false;
    }
    return ports.count > 0;
}

void q8_v2_write_config(const q8_model *model, q8_json *json)
{
    const bool is_batched =
        !model->text && have_batch_axis(model->inputs) && have_batch_axis(model->outputs);
    const dialect words = {"data_type", "TYPE_", "TYPE_STRING", "dims", is_batched, true};
    q8_json_string(json, "name", model->name);
    q8_json_string(json, "platform", "q8d");
    q8_json_string(json, "backend", "q8d");
    q8_json_integer(json, "max_batch_size", is_batched ? ADVERTISED_BATCH_SIZE : 0);
    write_inputs(json, "input", model, &words);
    write_ports(json, "output", model->outputs, &words);
}
