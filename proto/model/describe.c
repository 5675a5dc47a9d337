/* A model as JSON: its steps in a form that reads back as the same graph, and its description. */
#include <string.h>

#include "proto/model/model.h"

static const char *separator(size_t index)
{
    return index ? ", " : "";
}

static q8_status write_slot(q8_output *out, const q8_slot *slot, q8_error *err)
{
    if (!slot->tensor || slot->naming != Q8_NAME_LITERAL) {
        q8_output_json_string(out, slot->name);
        return Q8_OK;
    }
    q8_work work = {.arena = out->arena};
    Q8_TRY(q8_write_json_data(&work, out, slot->tensor, false, err));
    return q8_work_finish(&work, err);
}

static q8_status write_operand(q8_output *out, const q8_graph *graph, const q8_arg_def *arg,
                               const q8_operand *operand, q8_error *err)
{
    q8_output_printf(out, ", \"%s\": ", arg->name);
    if (arg->kind == Q8_ARG_WORD) {
        const char *word = q8_word_name(arg->words, operand->word);
        (arg->words == q8_flag_words ? q8_output_text : q8_output_json_string)(out, word);
        return Q8_OK;
    }
    const bool is_list = arg->kind == Q8_ARG_TENSORS;
    q8_output_text(out, is_list ? "[" : "");
    for (size_t i = 0; i < operand->count; i++) {
        q8_output_text(out, separator(i));
        Q8_TRY(write_slot(out, &graph->slots[operand->slots[i]], err));
    }
    q8_output_text(out, is_list ? "]" : "");
    return Q8_OK;
}

/* A measurement may have taken its input's name, so only the default still reaches that input. */
static bool follows_measurement_of_input(const q8_graph *graph, const q8_step *step)
{
    return step != graph->steps && step[-1].op->is_measurement &&
           q8_step_slot(step, "input") == step[-1].operands[0].slots[0];
}

static q8_status write_step(q8_output *out, const q8_graph *graph, const q8_step *step,
                            q8_error *err)
{
    q8_output_printf(out, "{\"op\": \"%s\"", step->op->name);
    for (int i = follows_measurement_of_input(graph, step); step->op->args[i].name; i++) {
        if (step->operands[i].is_given)
            Q8_TRY(write_operand(out, graph, &step->op->args[i], &step->operands[i], err));
    }
    const size_t count = q8_op_output_count(step->op);
    q8_output_text(out, count > 1 ? ", \"output\": [" : ", \"output\": ");
    for (size_t i = 0; i < count; i++) {
        q8_output_text(out, separator(i));
        q8_output_json_string(out, graph->slots[step->results[i]].name);
    }
    q8_output_text(out, count > 1 ? "]}" : "}");
    return Q8_OK;
}

static void write_port_names(q8_output *out, q8_ports ports)
{
    q8_output_text(out, "[");
    for (size_t i = 0; i < ports.count; i++) {
        q8_output_text(out, separator(i));
        q8_output_json_string(out, ports.items[i].name);
    }
    q8_output_text(out, "]");
}

void q8_write_outline_shape(q8_output *out, const q8_shape *shape, int first_axis)
{
    q8_output_text(out, "[");
    for (int axis = first_axis; axis < shape->rank; axis++) {
        const size_t length = shape->dims[axis];
        q8_output_text(out, separator((size_t)(axis - first_axis)));
        if (length == Q8_ANY_LENGTH)
            q8_output_text(out, "-1");
        else
            q8_output_printf(out, "%zu", length);
    }
    q8_output_text(out, "]");
}

static void write_outline(q8_output *out, size_t index, const char *name, const q8_outline *outline)
{
    q8_output_printf(out, "%s{\"name\": ", separator(index));
    q8_output_json_string(out, name);
    q8_output_printf(out, ", \"dtype\": \"%s\", \"shape\": ", q8_dtype_name(outline->dtype));
    q8_write_outline_shape(out, &outline->shape, 0);
    q8_output_text(out, "}");
}

static void write_summary(q8_output *out, const q8_model *model)
{
    q8_output_text(out, "\"inputs\": [");
    for (size_t i = 0; i < model->inputs.count; i++)
        write_outline(out, i, model->inputs.items[i].name, &model->inputs.items[i].outline);
    q8_output_text(out, "], \"outputs\": [");
    for (size_t i = 0; i < model->outputs.count; i++)
        write_outline(out, i, model->outputs.items[i].name, &model->outputs.items[i].outline);
    q8_output_text(out, "], \"tensors\": [");
    for (size_t i = 0; i < model->tensors.count; i++) {
        const q8_named_tensor *item = &model->tensors.items[i];
        write_outline(out, i, item->name, &(q8_outline){item->tensor->dtype, item->tensor->shape});
    }
    q8_output_text(out, "]");
}

static q8_status keep(q8_model *model, const q8_output *out, const char **text, q8_error *err)
{
    q8_output in_model = *out;
    in_model.arena = &model->arena;
    *text = q8_output_join(&in_model, err);
    return *text ? Q8_OK : q8_failure(err);
}

static q8_status write_texts(q8_model *model, q8_arena *scratch, q8_error *err)
{
    q8_output texts[Q8_MODEL_TEXTS];
    for (size_t i = 0; i < Q8_MODEL_TEXTS; i++)
        texts[i] = (q8_output){.arena = scratch};
    q8_output *steps = &texts[Q8_TEXT_STEPS];
    q8_output_text(steps, "[");
    for (size_t i = 0; i < model->graph.step_count; i++) {
        q8_output_text(steps, separator(i));
        Q8_TRY(write_step(steps, &model->graph, &model->graph.steps[i], err));
    }
    q8_output_text(steps, "]");
    write_port_names(&texts[Q8_TEXT_INPUTS], model->inputs);
    write_port_names(&texts[Q8_TEXT_OUTPUTS], model->outputs);
    q8_write_strings(&texts[Q8_TEXT_LABELS], model->labels.items, model->labels.count);
    for (size_t i = 0; i < Q8_MODEL_TEXTS; i++)
        Q8_TRY(keep(model, &texts[i], &model->texts[i], err));
    return Q8_OK;
}

static q8_status write_notes(q8_model *model, const q8_notes *notes, q8_arena *scratch,
                             q8_error *err)
{
    if (notes->warning_count) {
        q8_output warnings = {.arena = scratch};
        q8_write_strings(&warnings, notes->warnings, notes->warning_count);
        Q8_TRY(keep(model, &warnings, &model->stored_warnings, err));
    }
    if (notes->dropped_count == 0)
        return Q8_OK;
    q8_output dropped = {.arena = scratch};
    q8_notes_write_dropped(notes, &dropped);
    return keep(model, &dropped, &model->dropped, err);
}

q8_status q8_model_write_texts(q8_model *model, const q8_notes *notes, bool shows_dropped,
                               q8_arena *scratch, q8_error *err)
{
    Q8_TRY(write_texts(model, scratch, err));
    Q8_TRY(write_notes(model, notes, scratch, err));
    q8_output summary = {.arena = scratch};
    write_summary(&summary, model);
    q8_output_text(&summary, ", \"warnings\": ");
    q8_write_strings(&summary, model->warnings.items, model->warnings.count);
    if (shows_dropped || notes->dropped_count) {
        q8_output_text(&summary, ", \"dropped\": ");
        q8_notes_write_dropped(notes, &summary);
    }
    return keep(model, &summary, &model->summary, err);
}

static void borrow_text(q8_output *out, const char *before, const char *text)
{
    q8_output_text(out, before);
    q8_output_borrow(out, text, strlen(text));
}

void q8_model_describe(const q8_model *model, q8_output *out, bool with_labels)
{
    q8_output_printf(out,
                     "{\"name\": \"%s\", \"version\": %zu, \"checksum\": \"%s\", \"bytes\": %zu",
                     model->name, model->version, model->checksum, model->arena.used);
    borrow_text(out, ", ", model->summary);
    borrow_text(out, ", \"steps\": ", model->texts[Q8_TEXT_STEPS]);
    if (with_labels && model->labels.count)
        borrow_text(out, ", \"labels\": ", model->texts[Q8_TEXT_LABELS]);
    q8_output_text(out, "}");
}
