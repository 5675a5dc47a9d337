#include "server/store/dense.h"

#include <string.h>

#include "kernels/ops/op.h"
#include "proto/call/fields.h"
#include "server/store/folder.h"

#define THEN(op) ", {\"op\": \"" op "\"}"

static const struct {
    const char *class_pattern, *step;
} activations[] = {
    {"torch.nn*.Identity", ""},
    {"torch.nn*.Tanh", THEN("tanh")},
    {"torch.nn*.ReLU", THEN("relu")},
    {"torch.nn*.GELU", THEN("gelu")},
    {"torch.nn*.Sigmoid", THEN("sigmoid")},
};

static q8_status find_activation(const q8_value *name, const char **step, q8_error *err)
{
    const bool is_text = name->kind == Q8_VALUE_STRING;
    q8_name_list known = {0};
    for (size_t i = 0; i < Q8_LENGTH(activations); i++) {
        *step = activations[i].step;
        if (is_text && q8_name_matches(name->string, activations[i].class_pattern))
            return Q8_OK;
        q8_name_list_add(&known, strrchr(activations[i].class_pattern, '.') + 1);
    }
    return q8_fail(err, Q8_EFORMAT, "activation_function: is %.100s; expected torch.nn's %s",
                   is_text ? name->string : q8_value_describe(name), known.text);
}

static q8_status write_steps(q8_arena *arena, const q8_value *config, const q8_value *activation,
                             const char **steps, q8_error *err)
{
    const char *last_step = NULL;
    int has_bias = true;
    int has_residual = false;
    Q8_TRY(find_activation(activation, &last_step, err));
    Q8_TRY(q8_fields_word(config, "bias", q8_flag_words, &has_bias, err));
    Q8_TRY(q8_fields_word(config, "use_residual", q8_flag_words, &has_residual, err));
    if (has_residual)
        return q8_fail(err, Q8_EFORMAT,
                       "use_residual: is not supported; use the file %s with steps of your own",
                       Q8_WEIGHTS_FILE);
    *steps = q8_sprintf(arena, err, "[{\"op\": \"linear\", \"weight\": \"linear.weight\"%s}%s]",
                        has_bias ? ", \"bias\": \"linear.bias\"" : "", last_step);
    return *steps ? Q8_OK : q8_failure(err);
}

q8_status q8_dense_add_steps(q8_arena *arena, q8_bytes config, q8_body *body, q8_error *err)
{
    /* The tensor comes first, since whole models such as GPT-2 have an activation_function too. */
    if (!q8_value_member(&body->root, "linear.weight") || q8_value_member(&body->metadata, "steps"))
        return Q8_OK;
    q8_value settings;
    q8_work work = {.arena = arena};
    Q8_TRY(q8_read_json(&work, config.data, config.size, &settings, err));
    Q8_TRY(q8_work_finish(&work, err));
    const q8_value *activation = q8_value_member(&settings, "activation_function");
    if (!activation)
        return Q8_OK;
    q8_value steps = {.kind = Q8_VALUE_STRING, .key = "steps"};
    Q8_TRY(write_steps(arena, &settings, activation, &steps.string, err));
    const q8_value before = body->metadata;
    const q8_value added = {.kind = Q8_VALUE_OBJECT, .items = &steps, .count = 1};
    return q8_fields_join(arena, &before, &added, &body->metadata, err);
}
