#include "proto/import/encoder.h"

#include <stdlib.h>
#include <string.h>

#include "proto/formats/binary.h"
#include "proto/import/auxiliary.h"
#include "proto/import/config.h"
#include "proto/import/document.h"

/* ---- Writing steps ---- */

static q8_value *last_step(const q8_encoder *e)
{
    return &e->steps.items[e->steps.count - 1];
}

/* `input` is NULL for an operator that has no argument of that name. */
static q8_status add_step(q8_encoder *e, const char *op, const char *input, const char *output,
                          q8_error *err)
{
    if (e->steps.count == Q8_MAX_STEPS)
        return q8_fail(err, Q8_EFORMAT, "it has too many layers for a model of %d steps",
                       Q8_MAX_STEPS);
    Q8_TRY(q8_start_step(e->arena, op, &e->steps.items[e->steps.count++], err));
    if (input)
        q8_fields_put_string(last_step(e), "input", input);
    q8_fields_put_string(last_step(e), "output", output);
    return Q8_OK;
}

/* Each of these gives the last step an argument. */

static void put_name(q8_encoder *e, const char *argument, const char *name)
{
    q8_fields_put_string(last_step(e), argument, name);
}

static q8_status put_integers(q8_encoder *e, const char *argument, const int32_t *values,
                              q8_shape shape, q8_error *err)
{
    const size_t size = q8_shape_count(&shape) * sizeof *values;
    const void *copy = q8_copy(e->arena, values, size, err);
    q8_value value;
    Q8_TRY_ALLOC(copy, err);
    Q8_TRY(q8_read_raw(e->arena, copy, size, "int32", &shape, &value, err));
    q8_fields_put(last_step(e), argument, &value);
    return Q8_OK;
}

static q8_status put_count(q8_encoder *e, const char *argument, size_t count, q8_error *err)
{
    return put_integers(e, argument, &(int32_t){(int32_t)count}, (q8_shape){0}, err);
}

/* A NULL name is taken for the failed allocation that `err` describes. */
static q8_status find_tensor(const q8_encoder *e, const char *name, const q8_value **tensor,
                             q8_error *err)
{
    Q8_TRY_ALLOC(name, err);
    *tensor = q8_value_member(e->tensors, name);
    if (!*tensor || (*tensor)->kind != Q8_VALUE_BINARY)
        return q8_fail(err, Q8_EMISSING, "there is no tensor '%.100s'", name);
    return Q8_OK;
}

static size_t rows_of(const q8_value *tensor)
{
    return tensor->binary->shape.rank ? tensor->binary->shape.dims[0] : 0;
}

/* The tensor is PREFIX MODULE.LEAF. Old checkpoints have another name for the leaves of a norm. */
static q8_status put_parameter(q8_encoder *e, const char *prefix, const char *module,
                               const char *leaf, size_t *rows, q8_error *err)
{
    const char *old_leaf = strcmp(leaf, "weight") == 0 ? "gamma" : "beta";
    const char *name = q8_sprintf(e->arena, err, "%s%s.%s", prefix, module, old_leaf);
    if (name && !q8_value_member(e->tensors, name))
        name = q8_sprintf(e->arena, err, "%s%s.%s", prefix, module, leaf);
    const q8_value *tensor = NULL;
    Q8_TRY(find_tensor(e, name, &tensor, err));
    if (!tensor->binary->element || tensor->binary->element->dtype != Q8_FLOAT32)
        return q8_fail(err, Q8_EFORMAT, "'%.100s' is %.20s; use the float checkpoint", name,
                       tensor->binary->type_name);
    put_name(e, leaf, name);
    if (rows)
        *rows = rows_of(tensor);
    return Q8_OK;
}

static q8_status put_weight_and_bias(q8_encoder *e, const char *prefix, const char *module,
                                     q8_error *err)
{
    Q8_TRY(put_parameter(e, prefix, module, "weight", NULL, err));
    return put_parameter(e, prefix, module, "bias", NULL, err);
}

static q8_status add_pool(q8_encoder *e, const char *input, const char *output, q8_error *err)
{
    Q8_TRY(add_step(e, "pool", input, output, err));
    put_name(e, "offsets", q8_text_input_names[Q8_INPUT_OFFSETS]);
    put_name(e, "mode", e->model->pooling);
    if (e->skips_prompt)
        put_name(e, "skip", q8_text_input_names[Q8_INPUT_SKIP]);
    return Q8_OK;
}

static q8_status begin_steps(q8_encoder *e, q8_error *err)
{
    Q8_TRY(q8_value_container(e->arena, Q8_VALUE_LIST, Q8_MAX_STEPS, &e->steps, err));
    e->steps.count = 0;
    return Q8_OK;
}

/* ---- Architectures ---- */

typedef struct {
    const char *layers; /* followed by a layer's number */
    const char *query, *key, *value, *attention_output, *attention_norm;
    const char *widening, *narrowing, *output_norm;
} layer_names;

static const layer_names bert_layer = {
    "encoder.layer",        "attention.self.query",   "attention.self.key",
    "attention.self.value", "attention.output.dense", "attention.output.LayerNorm",
    "intermediate.dense",   "output.dense",           "output.LayerNorm",
};
static const layer_names mpnet_layer = {
    "encoder.layer",      "attention.attn.q", "attention.attn.k",
    "attention.attn.v",   "attention.attn.o", "attention.LayerNorm",
    "intermediate.dense", "output.dense",     "output.LayerNorm",
};
static const layer_names distilbert_layer = {
    "transformer.layer", "attention.q_lin",   "attention.k_lin",
    "attention.v_lin",   "attention.out_lin", "sa_layer_norm",
    "ffn.lin1",          "ffn.lin2",          "output_layer_norm",
};

/* Keys of config.json. Without one for the epsilon, it is always the default. */
typedef struct {
    const char *layer_count, *heads, *activation, *epsilon;
} config_keys;

static const config_keys bert_keys = {"num_hidden_layers", "num_attention_heads", "hidden_act",
                                      "layer_norm_eps"};
static const config_keys distilbert_keys = {"n_layers", "n_heads", "activation", ""};

typedef struct {
    const char *dense, *activation, *output;
    bool dense_has_prefix;
} head_names;

static const head_names bert_head = {"pooler.dense", "tanh", "classifier", true};
static const head_names roberta_head = {"classifier.dense", "tanh", "classifier.out_proj", false};
static const head_names distilbert_head = {"pre_classifier", "relu", "classifier", false};

typedef struct {
    const char *model_types;
    const char *prefix; /* of the encoder's tensors in a checkpoint that has a head */
    const layer_names *layer;
    const config_keys *keys;
    const head_names *head;
    const char *type_table, *bias_table; /* or NULL */
    /* NULL if positions count from 0; else the key for the padding id, which is 1 by default. */
    const char *padding_key;
} architecture;

static const architecture architectures[] = {
    {"bert", "bert.", &bert_layer, &bert_keys, &bert_head,
     .type_table = "embeddings.token_type_embeddings"},
    {"distilbert", "distilbert.", &distilbert_layer, &distilbert_keys, .head = &distilbert_head},
    {"roberta xlm-roberta camembert", "roberta.", &bert_layer, &bert_keys, &roberta_head,
     .type_table = "embeddings.token_type_embeddings", .padding_key = "pad_token_id"},
    {"mpnet", "mpnet.", &mpnet_layer, &bert_keys, &roberta_head,
     .bias_table = "encoder.relative_attention_bias", .padding_key = ""},
};

static const struct {
    const char *names, *op;
} activations[] = {
    {"gelu gelu_python", "gelu"},
    {"gelu_new gelu_pytorch_tanh gelu_fast gelu_accurate", "gelu_tanh"},
    {"relu", "relu"},
};

/* Settings that change the computation unless they are absent, null, false or empty. */
static const char *const refused_settings[] = {"is_decoder", "add_cross_attention", "pruned_heads",
                                               "quantization_config", "auto_map"};

static q8_status find_architecture(const q8_value *config, const architecture **found,
                                   q8_error *err)
{
    const char *type = q8_config_text(config, "model_type", "");
    q8_name_list known = {0};
    for (*found = architectures; *found < architectures + Q8_LENGTH(architectures); ++*found) {
        if (q8_name_is_among(type, (*found)->model_types))
            return Q8_OK;
        for (const char *at = (*found)->model_types; *at; at += strspn(at, " ")) {
            char name[32] = "";
            const size_t length = strcspn(at, " ");
            q8_name_list_add(&known, memcpy(name, at, length));
            at += length;
        }
    }
    return q8_fail(err, Q8_EFORMAT, "its model_type is '%.60s', and q8d runs %s", type, known.text);
}

q8_status q8_encoder_check_type(const q8_value *config, q8_error *err)
{
    const architecture *found;
    return find_architecture(config, &found, err);
}

/* ---- Transformers ---- */

typedef struct {
    q8_encoder *e;
    const architecture *kind;
    const char *prefix; /* of all tensors but the head's */
    size_t layer_count, heads;
    const char *activation;
    q8_value epsilon;
} transformer;

static q8_status read_config(transformer *t, q8_error *err)
{
    const q8_value *config = t->e->config;
    const config_keys *keys = t->kind->keys;
    for (size_t i = 0; i < Q8_LENGTH(refused_settings); i++)
        Q8_TRY(q8_config_refuse(config, refused_settings[i], err));
    Q8_TRY(q8_config_require(config, "position_embedding_type", "absolute", err));

    const char *activation = q8_config_text(config, keys->activation, "gelu");
    for (size_t i = 0; i < Q8_LENGTH(activations); i++) {
        if (q8_name_is_among(activation, activations[i].names))
            t->activation = activations[i].op;
    }
    if (!t->activation)
        return q8_fail(err, Q8_EFORMAT, "%s: '%.60s' is not supported", keys->activation,
                       activation);

    Q8_TRY(q8_config_count(config, keys->layer_count, &t->layer_count, err));
    Q8_TRY(q8_config_count(config, keys->heads, &t->heads, err));
    if (!t->layer_count || !t->heads)
        return q8_fail(err, Q8_EMISSING, "%s is missing",
                       t->heads ? keys->layer_count : keys->heads);
    q8_text_model *model = t->e->model;
    model->ignores_types = model->has_padding_id = t->kind->padding_key;
    model->padding_id = model->has_padding_id;
    if (model->has_padding_id)
        Q8_TRY(q8_config_count(config, t->kind->padding_key, &model->padding_id, err));
    const q8_value *epsilon = q8_value_member(config, keys->epsilon);
    if (!epsilon)
        return q8_read_json_text(t->e->arena, "1e-12", &t->epsilon, err);
    t->epsilon = *epsilon;
    return Q8_OK;
}

/* `ids` is NULL if the caller gives them. Only the table of words is large enough to round. */
static q8_status add_exact_lookup(transformer *t, const char *table, const char *ids,
                                  const char *output, size_t *rows, q8_error *err)
{
    Q8_TRY(add_step(t->e, "embedding", ids, output, err));
    put_name(t->e, "precision", "float32");
    return put_parameter(t->e, t->prefix, table, "weight", rows, err);
}

/* Adds `addend` to "hidden", and normalizes that. */
static q8_status add_norm(transformer *t, const char *prefix, const char *module,
                          const char *addend, q8_error *err)
{
    Q8_TRY(add_step(t->e, "layer_norm", addend, "hidden", err));
    put_name(t->e, "residual", "hidden");
    q8_fields_put(last_step(t->e), "epsilon", &t->epsilon);
    return put_weight_and_bias(t->e, prefix, module, err);
}

static q8_status add_linear(q8_encoder *e, const char *prefix, const char *module,
                            const char *input, const char *output, q8_error *err)
{
    Q8_TRY(add_step(e, "linear", input, output, err));
    return put_weight_and_bias(e, prefix, module, err);
}

static q8_status write_embeddings(transformer *t, q8_error *err)
{
    q8_encoder *e = t->e;
    Q8_TRY(add_step(e, "embedding", q8_text_input_names[Q8_INPUT_IDS], "hidden", err));
    Q8_TRY(put_parameter(e, t->prefix, "embeddings.word_embeddings", "weight", NULL, err));
    if (t->kind->type_table) {
        q8_value addends;
        Q8_TRY(add_exact_lookup(t, t->kind->type_table, q8_text_input_names[Q8_INPUT_TYPES],
                                "addend", NULL, err));
        Q8_TRY(add_step(e, "sum", NULL, "hidden", err));
        Q8_TRY(q8_value_container(e->arena, Q8_VALUE_LIST, 2, &addends, err));
        addends.items[0] = q8_string_value("hidden");
        addends.items[1] = q8_string_value("addend");
        q8_fields_put(last_step(e), "inputs", &addends);
    }
    size_t rows = 0;
    Q8_TRY(add_exact_lookup(t, "embeddings.position_embeddings",
                            q8_text_input_names[Q8_INPUT_POSITIONS], "addend", &rows, err));
    const size_t first = e->model->has_padding_id ? e->model->padding_id + 1 : 0;
    if (rows <= first)
        return q8_fail(err, Q8_ESHAPE, "it has %zu positions, and the first in use is %zu", rows,
                       first);
    e->model->max_tokens = q8_min(e->model->max_tokens, rows - first);
    return add_norm(t, t->prefix, "embeddings.LayerNorm", "addend", err);
}

/* MPNet has a bias for each bucket of distances, and attention takes one for each distance. */
static q8_status write_relative_bias(transformer *t, q8_error *err)
{
    static const int starts[] = {1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 23, 32, 46, 64, 91};
    enum { REACH = 91, FIRST_FORWARD_BUCKET = 16 };
    int32_t buckets[2 * REACH + 1];
    for (int distance = -REACH; distance <= REACH; distance++) {
        int32_t bucket = distance > 0 ? FIRST_FORWARD_BUCKET : 0;
        for (size_t i = 0; i < Q8_LENGTH(starts); i++)
            bucket += abs(distance) >= starts[i];
        buckets[distance + REACH] = bucket;
    }
    Q8_TRY(add_exact_lookup(t, t->kind->bias_table, NULL, "relative_bias", NULL, err));
    return put_integers(t->e, "input", buckets, (q8_shape){1, {Q8_LENGTH(buckets)}}, err);
}

static q8_status write_attention(transformer *t, const char *prefix, q8_error *err)
{
    q8_encoder *e = t->e;
    const layer_names *names = t->kind->layer;
    const char *const parts[][2] = {
        {"query", names->query}, {"key", names->key}, {"value", names->value}};
    for (size_t i = 0; i < Q8_LENGTH(parts); i++)
        Q8_TRY(add_linear(e, prefix, parts[i][1], "hidden", parts[i][0], err));
    Q8_TRY(add_step(e, "attention", NULL, "context", err));
    for (size_t i = 0; i < Q8_LENGTH(parts); i++)
        put_name(e, parts[i][0], parts[i][0]);
    put_name(e, "offsets", q8_text_input_names[Q8_INPUT_OFFSETS]);
    if (t->kind->bias_table)
        put_name(e, "bias", "relative_bias");
    Q8_TRY(put_count(e, "heads", t->heads, err));
    return put_count(e, "max_length", e->model->max_tokens, err);
}

/* After the last attention, rows do not meet again. So a pooling that only picks one row of each
 * text can do it there, and spare the others the rest of the layer. */
static bool pools_early(const transformer *t)
{
    return q8_name_is_among(t->e->model->pooling, "cls lasttoken");
}

static q8_status write_layer(transformer *t, size_t number, q8_error *err)
{
    q8_encoder *e = t->e;
    const layer_names *names = t->kind->layer;
    const char *prefix = q8_sprintf(e->arena, err, "%s%s.%zu.", t->prefix, names->layers, number);
    Q8_TRY_ALLOC(prefix, err);
    Q8_TRY(write_attention(t, prefix, err));
    if (number + 1 == t->layer_count && pools_early(t)) {
        Q8_TRY(add_pool(e, "context", "context", err));
        Q8_TRY(add_pool(e, "hidden", "hidden", err));
    }
    Q8_TRY(add_linear(e, prefix, names->attention_output, "context", "addend", err));
    Q8_TRY(add_norm(t, prefix, names->attention_norm, "addend", err));
    Q8_TRY(add_linear(e, prefix, names->widening, "hidden", "wide", err));
    put_name(e, "activation", t->activation);
    Q8_TRY(add_linear(e, prefix, names->narrowing, "wide", "addend", err));
    return add_norm(t, prefix, names->output_norm, "addend", err);
}

static q8_status write_head(transformer *t, q8_error *err)
{
    q8_encoder *e = t->e;
    const head_names *head = t->kind->head;
    Q8_TRY(add_linear(e, head->dense_has_prefix ? t->prefix : e->folder, head->dense, "hidden",
                      "hidden", err));
    put_name(e, "activation", head->activation);
    put_name(e, "precision", "float32");
    Q8_TRY(add_step(e, "linear", "hidden", "output", err));
    put_name(e, "precision", "float32");
    Q8_TRY(put_parameter(e, e->folder, head->output, "weight", &e->label_count, err));
    return put_parameter(e, e->folder, head->output, "bias", NULL, err);
}

static q8_status find_prefix(transformer *t, q8_error *err)
{
    const q8_encoder *e = t->e;
    const char *bare = q8_sprintf(e->arena, err, "%sembeddings.word_embeddings.weight", e->folder);
    Q8_TRY_ALLOC(bare, err);
    t->prefix = q8_sprintf(e->arena, err, "%s%s", e->folder,
                           q8_value_member(e->tensors, bare) ? "" : t->kind->prefix);
    return t->prefix ? Q8_OK : q8_failure(err);
}

q8_status q8_encoder_write_transformer(q8_encoder *e, q8_error *err)
{
    transformer t = {.e = e};
    const bool has_head = !e->model->pooling;
    if (has_head)
        e->model->pooling = "cls";
    e->harmless_tensors = "*embeddings.position_ids *embeddings.token_type_ids *pooler.dense.* "
                          "*cls.* *lm_head.* *vocab_*";
    Q8_TRY(find_architecture(e->config, &t.kind, err));
    Q8_TRY_IN(read_config(&t, err), err, "config.json");
    Q8_TRY(find_prefix(&t, err));
    Q8_TRY(begin_steps(e, err));
    Q8_TRY(write_embeddings(&t, err));
    if (t.kind->bias_table)
        Q8_TRY(write_relative_bias(&t, err));
    for (size_t i = 0; i < t.layer_count; i++)
        Q8_TRY(write_layer(&t, i, err));
    if (has_head)
        return write_head(&t, err);
    if (!pools_early(&t))
        return add_pool(e, "hidden", "output", err);
    q8_fields_take(last_step(e), "output", &(q8_value){0});
    return Q8_OK;
}

/* ---- Static tables ---- */

static const q8_value *optional_tensor(const q8_encoder *e, const char *name)
{
    for (size_t i = 0; i < e->tensors->count; i++) {
        const q8_value *tensor = &e->tensors->items[i];
        const size_t length = strlen(e->folder);
        if (strncmp(tensor->key, e->folder, length) == 0 &&
            strcmp(tensor->key + length, name) == 0 && tensor->kind == Q8_VALUE_BINARY)
            return tensor;
    }
    return NULL;
}

/* model2vec's factors are a vector, and a table has rows. */
static q8_status write_token_weights(q8_encoder *e, const q8_value *weights, q8_error *err)
{
    q8_binary column = *weights->binary;
    column.shape = (q8_shape){2, {q8_shape_count(&column.shape), 1}};
    q8_value table;
    Q8_TRY(q8_binary_value(e->arena, &column, column.size, &table, err));
    Q8_TRY(add_step(e, "embedding", q8_text_input_names[Q8_INPUT_IDS], "factors", err));
    q8_fields_put(last_step(e), "weight", &table);
    put_name(e, "precision", "float32");
    return Q8_OK;
}

static q8_status read_model2vec_config(q8_encoder *e, q8_error *err)
{
    enum { DEFAULT_MAX_LENGTH = 512 };
    q8_text_model *model = e->model;
    int is_normalized = false;
    model->drops_unknown = true;
    model->max_tokens = q8_value_member(e->config, "max_length") ? SIZE_MAX : DEFAULT_MAX_LENGTH;
    Q8_TRY(q8_config_count(e->config, "max_length", &model->max_tokens, err));
    Q8_TRY(q8_fields_word(e->config, "normalize", q8_flag_words, &is_normalized, err));
    model->is_normalized = is_normalized;
    return Q8_OK;
}

q8_status q8_encoder_write_static_table(q8_encoder *e, q8_error *err)
{
    enum { MOST_TOKENS = 16384 }; /* a text's rows are in memory at once */
    const q8_value *table = optional_tensor(e, "embeddings");
    if (table)
        Q8_TRY_IN(read_model2vec_config(e, err), err, "config.json");
    else
        Q8_TRY(find_tensor(e, q8_sprintf(e->arena, err, "%sembedding.weight", e->folder), &table,
                           err));
    e->model->pooling = "mean";
    e->model->omits_specials = true;
    e->model->max_tokens = q8_min(e->model->max_tokens, MOST_TOKENS);
    e->harmless_tensors = "weights *.weights";
    Q8_TRY(begin_steps(e, err));

    const q8_value *mapping = optional_tensor(e, "mapping");
    const q8_value *weights = optional_tensor(e, "weights");
    if (mapping) {
        Q8_TRY(add_step(e, "embedding", mapping->key, "table", err));
        put_name(e, "weight", table->key);
    }
    if (weights)
        Q8_TRY(write_token_weights(e, weights, err));
    Q8_TRY(add_step(e, "embedding", q8_text_input_names[Q8_INPUT_IDS], "hidden", err));
    put_name(e, "weight", mapping ? "table" : table->key);
    Q8_TRY(add_pool(e, "hidden", "output", err));
    if (weights)
        put_name(e, "weights", "factors");
    return e->model->is_normalized ? add_step(e, "l2_normalize", "output", "output", err) : Q8_OK;
}
