/* A model as the Open Inference Protocol describes it: its metadata, and Triton's configuration. */
#include "proto/api/v2.h"

/* Clients need a positive number to batch at all. The limits of a call are on memory and work. */
enum { ADVERTISED_BATCH_SIZE = 65536 };

/* How a list of ports is spelled. */
typedef struct {
    const char *type_key, *type_prefix, *shape_key;
    int first_axis;
} dialect;

static void write_ports(q8_output *out, const char *key, q8_ports ports, const dialect *words)
{
    q8_output_printf(out, ", \"%s\": [", key);
    for (size_t i = 0; i < ports.count; i++) {
        const q8_outline *outline = &ports.items[i].outline;
        q8_output_text(out, i ? ", {\"name\": " : "{\"name\": ");
        q8_output_json_string(out, ports.items[i].name);
        q8_output_printf(out, ", \"%s\": \"%s%s\", \"%s\": ", words->type_key, words->type_prefix,
                         q8_v2_datatype(outline->dtype), words->shape_key);
        q8_write_outline_shape(out, &outline->shape, words->first_axis);
        q8_output_text(out, "}");
    }
    q8_output_text(out, "]");
}

void q8_v2_write_metadata(const q8_model *model, q8_output *out)
{
    static const dialect words = {"datatype", "", "shape", 0};
    q8_output_printf(out, "{\"name\": \"%s\", \"versions\": [\"%zu\"], \"platform\": \"q8d\"",
                     model->name, model->version);
    write_ports(out, "inputs", model->inputs, &words);
    write_ports(out, "outputs", model->outputs, &words);
    q8_output_text(out, "}\n");
}

static bool have_batch_axis(q8_ports ports)
{
    for (size_t i = 0; i < ports.count; i++) {
        const q8_shape *shape = &ports.items[i].outline.shape;
        if (shape->rank < 2 || shape->dims[0] != Q8_ANY_LENGTH)
            return false;
    }
    return ports.count > 0;
}

void q8_v2_write_config(const q8_model *model, q8_output *out)
{
    const bool is_batched = have_batch_axis(model->inputs) && have_batch_axis(model->outputs);
    const dialect words = {"data_type", "TYPE_", "dims", is_batched};
    q8_output_printf(out,
                     "{\"name\": \"%s\", \"platform\": \"q8d\", \"backend\": \"q8d\", "
                     "\"max_batch_size\": %d",
                     model->name, is_batched ? ADVERTISED_BATCH_SIZE : 0);
    write_ports(out, "input", model->inputs, &words);
    write_ports(out, "output", model->outputs, &words);
    q8_output_text(out, "}\n");
}
