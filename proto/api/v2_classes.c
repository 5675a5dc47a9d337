/* The BYTES outputs of the Open Inference Protocol: classifications, and the labels of top_k. */
#include <stdio.h>
#include <string.h>

#include "proto/api/v2.h"

enum {
    LONGEST_PREFIX = sizeof "-340282346638528859811704183484516925440.000000:2147483647:",
    PUNCTUATION = 4, /* a length, or quotes and a comma */
    ELEMENT_NS = 300,
};

static q8_status add_ranking(q8_call *call, q8_v2_requested *wanted, size_t slot, q8_error *err)
{
    q8_graph *graph = &call->graph;
    if (q8_step_is(q8_graph_producer(graph, slot), Q8_ROLE_RANKING))
        return q8_fail(err, Q8_EINVAL, "classification: top_k has already ranked this output");
    if (call->reply_steps++ == 0)
        Q8_TRY(q8_graph_copy(graph, graph->arena, graph, err));
    const int32_t count = (int32_t)q8_min(wanted->classes, INT32_MAX);
    const q8_tensor k = {Q8_INT32, .data = q8_copy(graph->arena, &count, sizeof count, err)};
    const q8_tensor *kept = k.data ? q8_copy(graph->arena, &k, sizeof k, err) : NULL;
    wanted->ranking = graph->step_count;
    return kept ? q8_classifier_rank(graph, slot, kept, "classification", err) : q8_failure(err);
}

q8_status q8_v2_add_rankings(q8_call *call, q8_error *err)
{
    const q8_v2_exchange *exchange = call->codec_state;
    for (size_t i = 0; i < exchange->requested_count; i++) {
        q8_v2_requested *wanted = &exchange->requested[i];
        wanted->ranking = Q8_NONE;
        for (size_t output = 0; wanted->classes && output < call->graph.outputs.count; output++) {
            const size_t slot = call->graph.outputs.slots[output];
            if (strcmp(call->graph.slots[slot].name, wanted->name) == 0 &&
                add_ranking(call, wanted, slot, err) != Q8_OK)
                return q8_fail_in(err, "outputs[%zu]", i);
        }
    }
    return Q8_OK;
}

size_t q8_v2_classes_bound(const q8_v2_classes *classes)
{
    const size_t element =
        LONGEST_PREFIX + classes->classes.labels.longest * Q8_LONGEST_ESCAPE + PUNCTUATION;
    return q8_size_mul(q8_tensor_count(classes->classes.indices), element);
}

/* Puts element `i` in `text`. Values have six decimals, as Triton's have. */
static q8_status print_element(const q8_v2_classes *classes, size_t i, char *text, q8_error *err)
{
    const float value = ((const float *)classes->classes.values->data)[i];
    const int32_t index = ((const int32_t *)classes->classes.indices->data)[i];
    const char *label;
    Q8_TRY(q8_class_label(&classes->classes, i, &label, err));
    if (classes->has_scores)
        text += snprintf(text, LONGEST_PREFIX, "%f:%d%s", (double)value, index,
                         classes->classes.labels.count ? ":" : "");
    stpcpy(text, label ? label : "");
    return Q8_OK;
}

static q8_status write_elements(void *context, size_t begin, size_t end, void *scratch,
                                q8_error *err)
{
    q8_v2_classes *classes = context;
    q8_output *out = &classes->data;
    q8_json json = {.out = out, .is_compact = true, .has_items = begin > 0};
    for (size_t i = begin; i < end; i++) {
        Q8_TRY(print_element(classes, i, scratch, err));
        if (classes->is_binary) {
            q8_output_bytes(out, &(uint32_t){(uint32_t)strlen(scratch)}, sizeof(uint32_t));
            q8_output_text(out, scratch);
        } else {
            q8_json_string(&json, NULL, scratch);
        }
    }
    return q8_output_status(out, err);
}

q8_status q8_v2_classes_write(q8_passes *passes, q8_v2_classes *classes, q8_error *err)
{
    classes->data.arena = passes->arena;
    const size_t count = q8_tensor_count(classes->classes.indices);
    const q8_pass pass = {.run = write_elements,
                          .context = classes,
                          .tiles = count,
                          .cost_ns =
                              q8_size_mul(count, ELEMENT_NS + classes->classes.labels.longest),
                          .scratch_bytes = LONGEST_PREFIX + classes->classes.labels.longest,
                          .is_serial = true};
    return q8_passes_add(passes, &pass, err);
}
