/* What to say of a file that cannot be translated. */
#include <stdio.h>

#include "proto/onnx/node.h"

static const struct {
    const char *operators, *advice;
} families[] = {
    {"TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor", "q8d does not run trees"},
    {"If Loop Scan SequenceMap", "q8d does not run control flow"},
    {"LSTM GRU RNN", "q8d does not run recurrent networks"},
    {"TfIdfVectorizer Tokenizer StringNormalizer StringConcat StringSplit RegexFullMatch "
     "CategoryMapper LabelEncoder OneHotEncoder DictVectorizer",
     "q8d does not encode string features or categories, so export the pipeline after them"},
};

static bool has_any(const q8_onnx_file *file, const char *operators)
{
    for (size_t i = 0; i < file->nodes.count; i++) {
        if (q8_onnx_is_among(((const Q8Onnx__Node *)file->nodes.items[i])->op, operators))
            return true;
    }
    return false;
}

/* Attention that is spelled out multiplies the result of a softmax, a few nodes after it. */
static bool has_attention(const q8_onnx_file *file)
{
    enum { REACH = 12 };
    const Q8Onnx__Node *const *nodes = (const Q8Onnx__Node *const *)file->nodes.items;
    const char *weights = "";
    size_t end = 0;
    for (size_t i = 0; i < file->nodes.count; i++) {
        const Q8Onnx__Node *node = nodes[i];
        if (node->n_inputs == 0 || node->n_outputs == 0)
            continue;
        const bool follows = i < end && (strcmp(node->inputs[0], weights) == 0 ||
                                         strcmp(node->inputs[node->n_inputs - 1], weights) == 0);
        if (follows && strcmp(node->op, "MatMul") == 0)
            return true;
        if (strcmp(node->op, "Softmax") == 0 || (follows && strcmp(node->op, "IsNaN") != 0)) {
            weights = node->outputs[0];
            end = i + REACH;
        }
    }
    return has_any(file, "Attention QAttention MultiHeadAttention GroupQueryAttention "
                         "EmbedLayerNormalization RotaryEmbedding");
}

static bool is_transformer(const q8_onnx_file *file)
{
    for (size_t i = 0; i < file->inputs.count; i++) {
        if (strcmp(((const Q8Onnx__Port *)file->inputs.items[i])->name, "attention_mask") == 0)
            return true;
    }
    return has_attention(file);
}

void q8_onnx_explain_refusal(const q8_onnx_file *file, q8_error *err)
{
    if (err->status == Q8_EFORMAT && is_transformer(file))
        q8_error_prefix(err, "this is a transformer, which q8d runs from its Hugging Face folder, "
                             "with --models or q8d convert, and not from ONNX");
}

q8_status q8_onnx_check_operators(q8_arena *arena, const q8_onnx_file *file, q8_error *err)
{
    q8_names seen = {.arena = arena};
    char missing[300] = "";
    size_t length = 0;
    size_t left_out = 0;
    for (size_t i = 0; i < file->nodes.count; i++) {
        const Q8Onnx__Node *node = file->nodes.items[i];
        if (q8_names_get(&seen, node->op) != Q8_NONE || q8_onnx_find_operator(node))
            continue;
        Q8_TRY(q8_names_set(&seen, node->op, i, err));
        const bool is_foreign = q8_onnx_domain_named(node->domain) > Q8_ONNX_ML;
        const char *domain = is_foreign ? node->domain : "";
        if (length + strlen(domain) + strlen(node->op) + sizeof ", ." > sizeof missing)
            left_out++;
        else
            length += (size_t)snprintf(missing + length, sizeof missing - length, "%s%s%s%s",
                                       length ? ", " : "", domain, is_foreign ? "." : "", node->op);
    }
    if (seen.count == 0)
        return Q8_OK;
    char more[32] = "";
    if (left_out)
        snprintf(more, sizeof more, " and %zu more", left_out);
    q8_error_set(err, Q8_EFORMAT, "these ONNX operators are not supported: %s%s", missing, more);
    for (size_t i = 0; i < Q8_LENGTH(families); i++) {
        if (has_any(file, families[i].operators))
            return q8_fail_in(err, "%s", families[i].advice);
    }
    q8_onnx_explain_refusal(file, err);
    return q8_failure(err);
}
