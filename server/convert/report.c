/* The table of q8d convert: what each weight takes, and what quantizing changed in it. */
#include <stdio.h>
#include <string.h>

#include "kernels/gemm/weight_format.h"
#include "server/convert/converter.h"

typedef struct {
    char text[16];
} cell;

static cell size_cell(size_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB"};
    double size = (double)bytes;
    size_t unit = 0;
    for (; size >= 1024 && unit + 1 < Q8_LENGTH(units); unit++)
        size /= 1024;
    cell result;
    snprintf(result.text, sizeof result.text, "%.*f %s", unit ? 1 : 0, size, units[unit]);
    return result;
}

/* The constant that a weight was made of; NULL if steps computed it, or its name has changed. */
static const q8_tensor *find_original(const q8_graph *original, q8_named_tensor weight)
{
    const q8_tensor *found = NULL;
    for (size_t i = 0; i < original->slot_count; i++) {
        const q8_slot *slot = &original->slots[i];
        /* A later slot of the same name has replaced the earlier, unless both are literals. */
        if (slot->tensor && strcmp(slot->name, weight.name) == 0 &&
            q8_tensor_count(slot->tensor) == q8_tensor_count(weight.tensor) &&
            !(found && slot->naming == Q8_NAME_LITERAL))
            found = slot->tensor;
    }
    return found;
}

/* The codes stand for the rows as their precision transforms them. */
static q8_status measure(q8_converter *converter, const q8_tensor *weight, const float *original,
                         q8_difference *difference, q8_error *err)
{
    const q8_weight_format *format = q8_weight_formats[weight->precision];
    const size_t depth = q8_packed_depth(weight->packed);
    int8_t *codes = q8_alloc(&converter->arena, depth, err);
    float *exact = q8_alloc(&converter->arena, depth * sizeof *exact, err);
    Q8_TRY_ALLOC(codes && exact, err);
    for (size_t row = 0; depth && row < q8_packed_rows(weight->packed); row++) {
        const double scale = q8_scale_at(&weight->qparams, row);
        q8_unpack_rows(weight->packed, row, 1, codes);
        memcpy(exact, original + row * depth, depth * sizeof *exact);
        if (format->transform)
            format->transform(converter->engine.isa, exact, 0, depth);
        for (size_t i = 0; i < depth; i++)
            q8_difference_add(difference, codes[i] * scale, exact[i]);
    }
    return Q8_OK;
}

static q8_status error_cell(q8_converter *converter, q8_named_tensor weight, cell *result,
                            q8_error *err)
{
    const q8_tensor *original = find_original(&converter->original, weight);
    if (!original || original->dtype != Q8_FLOAT32 || weight.tensor->dtype == Q8_FLOAT32) {
        *result = original ? (cell){"unchanged"} : (cell){"-"};
        return Q8_OK;
    }
    q8_progress_show("Measuring", weight.name);
    q8_difference difference = {0};
    Q8_TRY(measure(converter, weight.tensor, original->data, &difference, err));
    snprintf(result->text, sizeof result->text, "%.3f%%", q8_difference_percent(&difference));
    return Q8_OK;
}

static size_t stored_bytes(const q8_tensor *tensor)
{
    const q8_qparams *params = &tensor->qparams;
    return q8_tensor_bytes(tensor) + params->scale_count * sizeof *params->scale +
           params->zero_point_count * sizeof *params->zero_point;
}

#define ROW_FORMAT "%-*s  %-*s  %-9s  %10s  %10s  %9s\n"

q8_status q8_convert_report(q8_converter *converter, q8_output *out, q8_error *err)
{
    const q8_tensor_list *tensors = &converter->model->tensors;
    size_t name_width = strlen("Weight");
    size_t shape_width = strlen("Shape");
    for (size_t i = 0; i < tensors->count; i++) {
        const q8_named_tensor item = tensors->items[i];
        if (item.tensor->packed) {
            name_width = q8_max(name_width, strlen(item.name));
            shape_width = q8_max(shape_width, strlen(q8_shape_print(&item.tensor->shape).text));
        }
    }
    q8_output_printf(out, ROW_FORMAT, (int)name_width, "Weight", (int)shape_width, "Shape",
                     "Precision", "As float32", "As stored", "Error");
    for (size_t i = 0; i < tensors->count; i++) {
        const q8_named_tensor item = tensors->items[i];
        if (!item.tensor->packed)
            continue;
        cell error;
        Q8_TRY(error_cell(converter, item, &error, err));
        q8_output_printf(out, ROW_FORMAT, (int)name_width, item.name, (int)shape_width,
                         q8_shape_print(&item.tensor->shape).text,
                         q8_word_name(q8_precision_words, (int)item.tensor->precision),
                         size_cell(q8_tensor_count(item.tensor) * sizeof(float)).text,
                         size_cell(stored_bytes(item.tensor)).text, error.text);
    }
    return Q8_OK;
}

void q8_convert_report_notes(const q8_converter *converter, q8_output *out)
{
    const q8_notes *notes = &converter->notes;
    if (notes->dropped_count) {
        q8_output_printf(out, "\nDropped %zu tensor%s:\n", notes->dropped_count,
                         notes->dropped_count == 1 ? "" : "s");
        for (size_t i = 0; i < notes->dropped_name_count; i++)
            q8_output_printf(out, "  %s\n", notes->dropped_names[i]);
        if (notes->dropped_count > notes->dropped_name_count)
            q8_output_printf(out, "  and %zu more\n",
                             notes->dropped_count - notes->dropped_name_count);
    }
    const q8_strings *warnings = &converter->model->warnings;
    for (size_t i = 0; i < warnings->count; i++)
        q8_output_printf(out, "%sWarning: %s\n", i ? "" : "\n", warnings->items[i]);
}
