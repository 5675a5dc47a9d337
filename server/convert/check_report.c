/* What q8d convert --check prints. */
#include <stdio.h>
#include <stdlib.h>

#include "server/convert/check.h"

enum { LAYERS_SHOWN = 5, FAR_OFF_PERCENT = 1, LABEL_WIDTH = 20, CELL_WIDTH = 26 };

double q8_outcome_error(const q8_outcome *outcome)
{
    return round(q8_difference_percent(&outcome->difference) * 1000) / 1000;
}

/* 100 means every row. */
double q8_outcome_agreement(const q8_outcome *outcome, size_t rows)
{
    const double percent = round(10000 * (double)outcome->agreeing / (double)rows) / 100;
    return outcome->agreeing < rows ? fmin(percent, 99.99) : percent;
}

bool q8_check_is_far_off(const q8_check *check)
{
    return check->unrounded.name && q8_outcome_error(&check->unrounded) > FAR_OFF_PERCENT;
}

typedef enum { HEADING, ERROR, LARGEST, AGREEMENT } line_kind;

static void format_cell(const q8_check *check, const q8_outcome *outcome, line_kind kind,
                        char *text, size_t size)
{
    if (kind == HEADING)
        snprintf(text, size, "%s%s", outcome->name,
                 outcome == check->written ? " (this model)" : "");
    else if (outcome->failure)
        snprintf(text, size, "-");
    else if (kind == ERROR)
        snprintf(text, size, "%.3f%%", q8_outcome_error(outcome));
    else if (kind == LARGEST)
        snprintf(text, size, "%.3g", outcome->difference.largest);
    else
        snprintf(text, size, "%.2f%% (%zu of %zu)", q8_outcome_agreement(outcome, check->rows),
                 outcome->agreeing, check->rows);
}

static void write_line(const q8_check *check, line_kind kind, const char *label, q8_output *out)
{
    char text[64];
    snprintf(text, sizeof text, "%s", label);
    int width = LABEL_WIDTH;
    for (size_t i = 0; i < Q8_OUTCOMES; i++) {
        if (!check->outcomes[i].name)
            continue;
        q8_output_printf(out, "  %-*s", width - 2, text);
        format_cell(check, &check->outcomes[i], kind, text, sizeof text);
        width = CELL_WIDTH;
    }
    q8_output_printf(out, "  %s\n", text);
}

static void write_table(const q8_check *check, q8_output *out)
{
    q8_output_printf(out, "\nAgainst %s, over %zu row%s:\n",
                     check->unrounded.name ? "the expected outputs" : "float32", check->rows,
                     check->rows == 1 ? "" : "s");
    write_line(check, HEADING, "precision", out);
    write_line(check, ERROR, "error", out);
    write_line(check, LARGEST, "largest difference", out);
    if (check->width > 1)
        write_line(check, AGREEMENT, "top-1 agreement", out);
    for (size_t i = 0; i < Q8_OUTCOMES; i++) {
        const q8_outcome *outcome = &check->outcomes[i];
        if (outcome->failure)
            q8_output_printf(out, "The precision %s fails: %s\n", outcome->name, outcome->failure);
    }
    if (check->fixed_count)
        q8_output_printf(
            out,
            "--precision does not apply to %zu of %zu layer%s, whose weight is already "
            "quantized\nor whose step names a precision.\n",
            check->fixed_count, check->layer_count, check->layer_count == 1 ? "" : "s");
}

static void write_caveat(const q8_converter *converter, const q8_check *check, q8_output *out)
{
    if (q8_check_is_far_off(check) && check->has_codes)
        q8_output_printf(out,
                         "Weights came already quantized, and even in float32 they are %.3f%% from "
                         "the\nexpected outputs. Convert again from the float weights: that shows "
                         "whether their\nrounding is the cause, and lets --precision mend it.\n",
                         q8_outcome_error(&check->unrounded));
    else if (q8_check_is_far_off(check))
        q8_output_printf(
            out,
            "Even float32 is %.3f%% from the expected outputs, so no precision can mend "
            "this.\nLook for a missing layer, bias or activation, a wrong order or "
            "weight layout,\nor outputs of other samples.\n",
            q8_outcome_error(&check->unrounded));
    if (check->unrounded.name)
        return;
    if (converter->model->warnings.count)
        q8_output_text(out, "These figures do not show that the model is right: they measure only "
                            "rounding,\nand both runs share what the warnings below describe.\n");
    else if (converter->notes.dropped_count)
        q8_output_text(out, "These figures measure only rounding: both runs lack the dropped "
                            "tensors.\n");
}

/* The worst first, which NaN is. */
static int compare_losses(const void *first, const void *second)
{
    const q8_layer_loss *a = first;
    const q8_layer_loss *b = second;
    const double x = isnan(a->error) ? (double)INFINITY : a->error;
    const double y = isnan(b->error) ? (double)INFINITY : b->error;
    return x != y ? (x < y) - (x > y) : (a->step > b->step) - (a->step < b->step);
}

static void write_layers(const q8_graph *graph, q8_check *check, q8_output *out)
{
    if (check->layer_count < 2)
        return;
    qsort(check->layers, check->layer_count, sizeof *check->layers, compare_losses);
    for (size_t i = 0; i < q8_min(check->layer_count, LAYERS_SHOWN) && check->layers[i].error != 0;
         i++) {
        const q8_step *step = check->layers[i].step;
        if (i == 0)
            q8_output_text(out, "\nThe layers that lose most, each on its float32 inputs:\n");
        q8_output_printf(out, "  %7.3f%%  %-7s  %s, %s\n", check->layers[i].error,
                         q8_word_name(q8_precision_words, q8_step_word(step, "precision")),
                         step->error_prefix, graph->slots[q8_step_slot(step, "weight")].name);
    }
}

void q8_check_report(const q8_converter *converter, q8_check *check, q8_output *out)
{
    write_table(check, out);
    write_caveat(converter, check, out);
    write_layers(&converter->original, check, out);
}
