#include "proto/import/doubts.h"

#include "proto/classifier/classifier.h"
#include "proto/model/steps.h"

/* 127 / max is 1 for a row of zeros, and over 8 for any row whose weights stay under 15. */
static bool has_inverse_scales(const q8_tensor *weight)
{
    const q8_qparams *params = &weight->qparams;
    if (weight->dtype != Q8_INT8 || weight->shape.rank < 2 ||
        params->scale_count != weight->shape.dims[0])
        return false;
    bool has_large = false;
    for (size_t i = 0; i < params->scale_count; i++) {
        if (params->scale[i] < 1)
            return false;
        has_large |= params->scale[i] > 8;
    }
    return has_large;
}

q8_status q8_doubt_given_scales(const q8_graph *graph, q8_notes *notes, q8_error *err)
{
    for (size_t i = 0; i < graph->slot_count; i++) {
        const q8_slot *slot = &graph->slots[i];
        if (!slot->tensor || !has_inverse_scales(slot->tensor))
            continue;
        q8_error finding;
        q8_error_set(
            &finding, Q8_OK,
            "The scales of '%.100s' are all 1 or more, and q8d multiplies by them; if they "
            "are CTranslate2's 127 / max, give 1 / weight_scale instead",
            slot->name);
        return q8_notes_warn(graph->arena, notes, finding.message, err);
    }
    return Q8_OK;
}

/* q8d 0.1.0 stored such models for one logit, two labels and a sigmoid. */
static q8_status doubt_first_class(q8_arena *arena, const q8_graph *graph, q8_notes *notes,
                                   q8_error *err)
{
    bool is_constant = false;
    Q8_TRY(q8_classifier_has_constant_class(graph, arena, &is_constant, err));
    if (!is_constant)
        return Q8_OK;
    return q8_notes_warn(arena, notes,
                         "The first of the two classes has no weights, so its score is always the "
                         "same, not 1 - p; store the model again from its layer of one output",
                         err);
}

q8_status q8_doubt_model(q8_arena *arena, const q8_graph *graph, q8_notes *notes, q8_error *err)
{
    if (graph->outputs.count == 0)
        return q8_notes_warn(arena, notes,
                             "This is a set of weights, which cannot be run by itself; name its "
                             "layers in order, with ?layers=fc1,relu,fc2 in a PUT or with q8d "
                             "convert --layers",
                             err);
    for (size_t i = 0; i < graph->step_count; i++) {
        const q8_step *step = &graph->steps[i];
        const q8_tensor *weight = q8_step_constant(graph, step, "weight");
        const q8_tensor *bias = q8_step_constant(graph, step, "bias");
        if (!weight || !bias || !weight->packed || bias->dtype != Q8_FLOAT32 ||
            !q8_step_takes_codes_as_values(step, weight))
            continue;
        const char *name = graph->slots[q8_step_slot(step, "weight")].name;
        q8_error finding;
        q8_error_set(&finding, Q8_OK,
                     "'%.100s' is %s with no scale, beside a float bias, so its codes are taken "
                     "for the real weights; give its scale as '%.100s_scale', or for integer "
                     "products give the bias as int32",
                     name, q8_dtype_name(weight->dtype), name);
        Q8_TRY(q8_notes_warn(arena, notes, finding.message, err));
    }
    return doubt_first_class(arena, graph, notes, err);
}

q8_status q8_doubt_tokenizer(q8_arena *arena, const q8_graph *graph, const q8_text_model *text,
                             q8_notes *notes, q8_error *err)
{
    const q8_tokenizer_sizes sizes = q8_tokenizer_sizes_of(text->tokenizer);
    const size_t limits[Q8_TEXT_MODEL_INPUTS] = {
        [Q8_INPUT_IDS] = sizes.id_limit,
        [Q8_INPUT_TYPES] =
            text->task == Q8_TASK_EMBED || text->ignores_types ? 1 : sizes.type_limit};
    for (const q8_step *step = graph->steps; step < graph->steps + graph->step_count; step++) {
        const q8_tensor *table = q8_step_constant(graph, step, "weight");
        for (size_t i = 0; table && table->shape.rank && i < Q8_TEXT_MODEL_INPUTS; i++) {
            if (q8_step_slot(step, "input") != text->input_slots[i])
                continue;
            /* Tables are often padded a little, but a vocabulary that was cut off leaves more. */
            const size_t rows = table->shape.dims[0];
            const bool is_short = i == Q8_INPUT_IDS && limits[i] + 128 + rows / 32 < rows;
            if (limits[i] <= rows && !is_short)
                continue;
            q8_error finding;
            q8_error_set(
                &finding, Q8_OK,
                "The tokenizer has %zu %s and the model %zu, so they may not belong together%s",
                limits[i], q8_text_input_names[i], rows,
                is_short ? "" : "; a text with a later one is an error");
            Q8_TRY(q8_notes_warn(arena, notes, finding.message, err));
        }
    }
    return Q8_OK;
}
