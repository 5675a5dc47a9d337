/* A model as JSON: its steps in a form that reads back as the same graph, and its description. */
#include "proto/model/input_types.h"
#include "proto/model/model.h"

static q8_status write_slot(q8_json *json, const char *key, const q8_slot *slot, q8_error *err)
{
    if (!slot->tensor || slot->naming != Q8_NAME_LITERAL) {
        q8_json_string(json, key, slot->name);
        return Q8_OK;
    }
    q8_passes passes = {.arena = json->out->arena};
    Q8_TRY(q8_write_json_data(&passes, q8_json_item(json, key), slot->tensor, false, err));
    return q8_passes_finish(&passes, err);
}

static q8_status write_operand(q8_json *json, const q8_graph *graph, const q8_arg_def *arg,
                               const q8_operand *operand, q8_error *err)
{
    if (arg->words == q8_flag_words) {
        q8_json_bool(json, arg->name, operand->word);
    } else if (arg->kind == Q8_ARG_WORD) {
        q8_json_string(json, arg->name, q8_word_name(arg->words, operand->word));
    } else if (arg->kind != Q8_ARG_TENSORS) {
        Q8_TRY(write_slot(json, arg->name, &graph->slots[operand->slots[0]], err));
    } else {
        q8_json_array(json, arg->name);
        for (size_t i = 0; i < operand->count; i++)
            Q8_TRY(write_slot(json, NULL, &graph->slots[operand->slots[i]], err));
        q8_json_close(json);
    }
    return Q8_OK;
}

static q8_status write_step(q8_json *json, const q8_graph *graph, const q8_step *step,
                            q8_error *err)
{
    /* A measurement may have taken its input's name, so only the default still reaches that input.
     */
    const bool omits_input = step != graph->steps && step[-1].op->is_measurement &&
                             q8_step_slot(step, "input") == step[-1].operands[0].slots[0];
    const int first_arg = omits_input ? 1 : 0;
    q8_json_object(json, NULL);
    q8_json_string(json, "op", step->op->name);
    for (int i = first_arg; step->op->args[i].name; i++) {
        if (step->operands[i].is_given)
            Q8_TRY(write_operand(json, graph, &step->op->args[i], &step->operands[i], err));
    }
    const char *names[Q8_MAX_OUTPUTS] = {0};
    const size_t count = q8_op_output_count(step->op);
    for (size_t i = 0; i < count; i++)
        names[i] = graph->slots[step->results[i]].name;
    if (count == 1)
        q8_json_string(json, "output", names[0]);
    else
        q8_json_strings(json, "output", names, count);
    q8_json_close(json);
    return Q8_OK;
}

static void write_port_names(q8_json *json, q8_ports ports)
{
    q8_json_array(json, NULL);
    for (size_t i = 0; i < ports.count; i++)
        q8_json_string(json, NULL, ports.items[i].name);
    q8_json_close(json);
}

static void write_spec(q8_json *json, const char *name, const char *dtype, const q8_shape *shape,
                       const char *precision)
{
    q8_json_object(json, NULL);
    q8_json_string(json, "name", name);
    q8_json_string(json, "dtype", dtype);
    q8_json_shape(json, "shape", shape, 0);
    if (precision)
        q8_json_string(json, "precision", precision);
    q8_json_close(json);
}

static void write_ports(q8_json *json, const char *key, q8_ports ports)
{
    q8_json_array(json, key);
    for (size_t i = 0; i < ports.count; i++) {
        const q8_port *port = &ports.items[i];
        write_spec(json, port->name, q8_port_type(port), &port->spec.shape, NULL);
    }
    q8_json_close(json);
}

static void write_input_types(q8_json *json, const q8_model *model)
{
    q8_json_array(json, NULL);
    for (size_t i = 0; i < model->inputs.count; i++) {
        const q8_port *port = &model->inputs.items[i];
        q8_write_input_type(json, port->name, model->graph.slots[port->slot].spec);
    }
    q8_json_close(json);
}

static void write_dropped(q8_json *json, const char *key, const q8_notes *notes)
{
    q8_json_object(json, key);
    q8_json_integer(json, "count", (int64_t)notes->dropped_count);
    q8_json_strings(json, "names", notes->dropped_names, notes->dropped_name_count);
    q8_json_close(json);
}

/* Clients give texts, and never the inputs of its steps. */
static void write_text_model(q8_json *json, const q8_text_model *text)
{
    q8_json_string(json, "task", q8_word_name(q8_task_words, (int)text->task));
    q8_json_integer(json, "max_tokens", (int64_t)text->max_tokens);
    q8_json_array(json, "inputs");
    write_spec(json, "input", "string", &(q8_shape){1, {Q8_ANY_LENGTH}}, NULL);
    q8_json_close(json);
}

static void write_summary(q8_json *json, const q8_model *model, const q8_model_parts *parts)
{
    if (model->text)
        write_text_model(json, model->text);
    else
        write_ports(json, "inputs", model->inputs);
    write_ports(json, "outputs", model->outputs);
    q8_json_array(json, "tensors");
    for (size_t i = 0; i < model->tensors.count; i++) {
        const q8_named_tensor *item = &model->tensors.items[i];
        write_spec(json, item->name, q8_dtype_name(item->tensor->dtype), &item->tensor->shape,
                   item->tensor->packed
                       ? q8_word_name(q8_precision_words, (int)item->tensor->precision)
                       : NULL);
    }
    q8_json_close(json);
    q8_json_strings(json, "warnings", model->warnings.items, model->warnings.count);
    if (parts->shows_dropped || parts->notes->dropped_count)
        write_dropped(json, "dropped", parts->notes);
}

q8_status q8_model_write_texts(q8_model *model, const q8_model_parts *parts, q8_arena *scratch,
                               q8_error *err)
{
    q8_output outs[Q8_MODEL_TEXTS];
    q8_json json[Q8_MODEL_TEXTS];
    for (size_t i = 0; i < Q8_MODEL_TEXTS; i++) {
        outs[i] = (q8_output){.arena = scratch};
        json[i] = (q8_json){.out = &outs[i]};
    }
    q8_json_array(&json[Q8_TEXT_STEPS], NULL);
    for (size_t i = 0; i < model->graph.step_count; i++)
        Q8_TRY(write_step(&json[Q8_TEXT_STEPS], &model->graph, &model->graph.steps[i], err));
    q8_json_close(&json[Q8_TEXT_STEPS]);
    write_port_names(&json[Q8_TEXT_INPUTS], model->inputs);
    write_port_names(&json[Q8_TEXT_OUTPUTS], model->outputs);
    q8_json_strings(&json[Q8_TEXT_LABELS], NULL, model->labels.items, model->labels.count);
    if (model->text)
        q8_json_borrow(&json[Q8_TEXT_TASK], NULL, model->text->settings);
    if (model->inputs.count && model->inputs.items[0].spec.declared_type)
        write_input_types(&json[Q8_TEXT_TYPES], model);
    const q8_notes *notes = parts->notes;
    if (notes->warning_count)
        q8_json_strings(&json[Q8_TEXT_WARNINGS], NULL, notes->warnings, notes->warning_count);
    if (notes->dropped_count)
        write_dropped(&json[Q8_TEXT_DROPPED], NULL, notes);
    write_summary(&json[Q8_TEXT_SUMMARY], model, parts);
    for (size_t i = 0; i < Q8_MODEL_TEXTS; i++) {
        outs[i].arena = &model->arena;
        model->texts[i] = q8_output_join(&outs[i], err);
        Q8_TRY_ALLOC(model->texts[i], err);
    }
    return Q8_OK;
}

void q8_model_describe(const q8_model *model, q8_json *json, bool with_labels)
{
    q8_json_string(json, "name", model->name);
    q8_json_integer(json, "version", (int64_t)model->version);
    q8_json_string(json, "checksum", model->checksum);
    q8_json_integer(json, "bytes", (int64_t)model->arena.used);
    q8_json_borrow(json, NULL, model->texts[Q8_TEXT_SUMMARY]);
    q8_json_borrow(json, "steps", model->texts[Q8_TEXT_STEPS]);
    if (with_labels && model->labels.count)
        q8_json_borrow(json, "labels", model->texts[Q8_TEXT_LABELS]);
}
