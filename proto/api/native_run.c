/* Calls that store nothing: one operator, or a whole document. */
#include <stdlib.h>
#include <string.h>

#include "kernels/graph/compile.h"
#include "kernels/graph/signature.h"
#include "proto/api/native.h"
#include "proto/import/document.h"

static size_t digit_run(const char *text)
{
    return strspn(text, "0123456789");
}

/* Name order, with runs of digits compared as numbers: x2 comes before x10. */
static int compare_naturally(const void *left, const void *right)
{
    const char *const keys[] = {((const q8_value *)left)->key, ((const q8_value *)right)->key};
    const char *a = keys[0];
    const char *b = keys[1];
    while (*a && *b) {
        size_t length = 1;
        if (digit_run(a) && digit_run(b)) {
            a += strspn(a, "0");
            b += strspn(b, "0");
            length = digit_run(a);
            if (length != digit_run(b))
                return length < digit_run(b) ? -1 : 1;
        }
        const int order = memcmp(a, b, length);
        if (order)
            return order;
        a += length;
        b += length;
    }
    return *a || *b ? strcmp(a, b) : strcmp(keys[0], keys[1]);
}

/* A file cannot hold a list, so its tensors that are no other argument make one. */
static q8_status gather_list(q8_arena *arena, const q8_op_def *op, q8_value *arguments,
                             q8_error *err)
{
    const q8_value all = *arguments;
    q8_value list;
    Q8_TRY(q8_fields_new(arena, all.count, &list, err));
    Q8_TRY(q8_fields_new(arena, all.count, arguments, err));
    for (size_t i = 0; i < all.count; i++) {
        const q8_value *member = &all.items[i];
        const bool is_item =
            member->kind == Q8_VALUE_BINARY && q8_op_arg_index(op, member->key) < 0;
        q8_fields_put(is_item ? &list : arguments, member->key, member);
    }
    if (list.count == 0)
        return Q8_OK;
    if (q8_value_member(arguments, op->args[0].name))
        return q8_fail(err, Q8_EUNKNOWN, "%s: unknown argument '%.100s' beside '%s'", op->name,
                       list.items[0].key, op->args[0].name);
    qsort(list.items, list.count, sizeof *list.items, compare_naturally);
    list.kind = Q8_VALUE_LIST;
    q8_fields_put(arguments, op->args[0].name, &list);
    return Q8_OK;
}

/* Whoever writes [[1, 2, 3]] and asks for int32 expects no quantizing, so they must say more. */
static q8_status refuse_bare_operands(const q8_op_def *op, const q8_value *arguments, q8_error *err)
{
    static const char *const operands[] = {"input", "weight"};
    for (size_t i = 0; i < Q8_LENGTH(operands); i++) {
        const q8_value *value = q8_value_member(arguments, operands[i]);
        if (value && q8_value_is_tensor(value) && !q8_value_has_dtype(value))
            return q8_fail(
                err, Q8_ETYPE,
                "%s: %s: needs a dtype when out_type is int32: write {\"dtype\": "
                "\"int8\", \"data\": ...} for codes, or \"float32\" to have it quantized",
                op->name, operands[i]);
    }
    return Q8_OK;
}

static q8_status decode_op(q8_call *call, q8_error *err)
{
    q8_arena *arena = call->passes->arena;
    const q8_op_def *op = call->op;
    q8_value members;
    q8_value arguments;
    Q8_TRY(q8_fields_of_body(arena, &call->body, op->args[0].name, &members, err));
    Q8_TRY(q8_fields_join(arena, &members, &call->query, &arguments, err));
    const bool is_list = op->args[0].kind == Q8_ARG_TENSORS;
    if (is_list)
        Q8_TRY(gather_list(arena, op, &arguments, err));

    /* A bad out_type is reported when the step is read. */
    int out_type = Q8_FLOAT32;
    (void)q8_fields_word(&arguments, "out_type", q8_dtype_words, &out_type, err);
    if (out_type == Q8_INT32 && q8_op_arg_index(op, "weight") >= 0 &&
        q8_op_arg_index(op, "out_type") >= 0)
        Q8_TRY(refuse_bare_operands(op, &arguments, err));

    call->graph.arena = arena;
    q8_step_reader reader = {
        .passes = call->passes,
        .graph = &call->graph,
        .find_stored = q8_call_find_tensor,
        .finder_context = call,
        .data_is_integer =
            is_list && out_type != Q8_FLOAT32 && !q8_value_member(&arguments, "out_scale"),
    };
    Q8_TRY(q8_steps_begin(&reader, (q8_strings){0}, err));
    Q8_TRY(q8_steps_read_op(&reader, op, &arguments, err));
    return q8_steps_set_outputs(&reader, (q8_strings){0}, err);
}

const q8_codec q8_codec_op = {q8_v1_read, decode_op, q8_v1_plan_reply, q8_v1_encode, true};

/* A document means the same here as it would when stored. */
static q8_status apply_settings(void *context, q8_error *err)
{
    q8_call *call = context;
    const q8_document *document = call->codec_state;
    const size_t label_count = document->labels.count;
    Q8_TRY(q8_classifier_widen(&call->graph, label_count, err));
    call->classifier.scores = q8_graph_scores(&call->graph);
    if (label_count) {
        q8_tensor_spec *specs;
        Q8_TRY(q8_graph_check(&call->graph, call->runtime->engine.isa, false, call->passes, &specs,
                              err));
        Q8_TRY(q8_classifier_check(&call->graph, specs, label_count, err));
    }
    return q8_graph_pack_weights(&call->graph, document->scaling, err);
}

static q8_status decode_document(q8_call *call, q8_error *err)
{
    q8_document *document = q8_alloc(call->passes->arena, sizeof *document, err);
    Q8_TRY_ALLOC(document, err);
    q8_body body = call->body;
    Q8_TRY(q8_fields_of_body(call->passes->arena, &call->body, "input", &body.root, err));
    Q8_TRY(q8_document_read(call->passes->arena, &body, &call->query, document, err));
    if (document->steps.count == 0)
        return q8_fail(err, Q8_EMISSING, "there are no steps to run");
    if (document->inputs.count)
        return q8_fail(err, Q8_EINVAL, "inputs: /v1/run has none; put every value in \"tensors\"");
    call->codec_state = document;
    Q8_TRY(q8_labels_copy(call->passes->arena, document->labels, &call->classifier.labels, err));
    Q8_TRY(q8_document_graph(call->passes, document, q8_call_find_tensor, call, &call->graph, err));
    return q8_passes_then(call->passes, apply_settings, call, err);
}

const q8_codec q8_codec_run = {q8_v1_read, decode_document, q8_v1_plan_reply, q8_v1_encode, true};
