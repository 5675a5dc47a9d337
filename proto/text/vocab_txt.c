/* A vocab.txt as the tokenizer.json that transformers' BertTokenizerFast would make of it. */
#include <stdlib.h>

#include "kernels/base/names.h"
#include "proto/base/text.h"
#include "proto/formats/values.h"
#include "proto/json/write.h"
#include "proto/text/parts.h"

enum { MAX_VOCAB_BYTES = 16 << 20, MAX_EXTRA_TOKENS = 1 << 16 };

enum { UNK, CLS, SEP, PAD, MASK, ROLES };

static const struct {
    const char *key, *usual;
    bool is_needed;
} roles[ROLES] = {
    [UNK] = {"unk_token", "[UNK]", true},     [CLS] = {"cls_token", "[CLS]", true},
    [SEP] = {"sep_token", "[SEP]", true},     [PAD] = {"pad_token", "[PAD]", false},
    [MASK] = {"mask_token", "[MASK]", false},
};

typedef struct {
    q8_arena *arena; /* for the time of the conversion */
    const q8_value *config;
    q8_json json;
    q8_names ids, added;
    const char *names[ROLES];
} conversion;

/* Other classes have a vocab.txt too, but split words in their own ways. */
static q8_status check_class(const q8_value *config, q8_error *err)
{
    static const char *const classes[] = {"BertTokenizer",        "DistilBertTokenizer",
                                          "ElectraTokenizer",     "MobileBertTokenizer",
                                          "SqueezeBertTokenizer", "ConvBertTokenizer"};
    const char *name = classes[0];
    Q8_TRY(q8_part_text(config, "tokenizer_class", &name, err));
    for (size_t i = 0; i < Q8_LENGTH(classes); i++) {
        const size_t length = strlen(classes[i]);
        if (strncmp(name, classes[i], length) == 0 &&
            (!name[length] || strcmp(name + length, "Fast") == 0))
            return Q8_OK;
    }
    return q8_fail(err, Q8_EFORMAT, "the tokenizer_class '%s' needs a tokenizer.json", name);
}

/* A line ends with LF, CRLF or CR. One that is repeated takes its last number. */
static q8_status write_vocab(conversion *self, q8_bytes vocab, q8_error *err)
{
    if (vocab.size > MAX_VOCAB_BYTES)
        return q8_fail(err, Q8_ETOOLARGE, "vocab.txt may have at most %d bytes", MAX_VOCAB_BYTES);
    char *line = q8_copy(self->arena, vocab.data, vocab.size, err);
    Q8_TRY_ALLOC(line, err);
    if (strlen(line) != vocab.size || !q8_is_utf8(line))
        return q8_fail(err, Q8_EMALFORMED, "vocab.txt is not UTF-8 text");
    q8_json_object(&self->json, "vocab");
    for (size_t id = 0; *line; id++) {
        char *end = line + strcspn(line, "\r\n");
        char *next = end + (end[0] == '\r' && end[1] == '\n') + (*end != '\0');
        *end = '\0';
        q8_json_integer(&self->json, line, (int64_t)id);
        Q8_TRY(q8_names_set(&self->ids, line, id, err));
        line = next;
    }
    q8_json_close(&self->json);
    return Q8_OK;
}

/* A token is a string, or an object with its content and its flags. */
static q8_status read_content(const q8_value *token, const char **content, q8_error *err)
{
    if (token && token->kind == Q8_VALUE_STRING)
        *content = token->string;
    else if (token || !*content)
        Q8_TRY(q8_part_text(token, "content", content, err));
    return Q8_OK;
}

static q8_status write_model(conversion *self, q8_bytes vocab, q8_error *err)
{
    q8_json *json = &self->json;
    for (size_t i = 0; i < ROLES; i++) {
        self->names[i] = roles[i].usual;
        Q8_TRY(read_content(q8_part_member(self->config, roles[i].key), &self->names[i], err));
    }
    q8_json_object(json, "model");
    q8_json_string(json, "type", "WordPiece");
    q8_json_string(json, "unk_token", self->names[UNK]);
    q8_json_string(json, "continuing_subword_prefix", "##");
    q8_json_integer(json, "max_input_chars_per_word", 100);
    Q8_TRY(write_vocab(self, vocab, err));
    q8_json_close(json);
    return Q8_OK;
}

/* Writes an added token, unless it has been written. A new one is numbered after the others. */
static q8_status write_token(conversion *self, const char *content, const q8_value *flags,
                             q8_error *err)
{
    static const char *const keys[] = {"single_word", "lstrip", "rstrip", "normalized", "special"};
    Q8_TRY(read_content(flags, &content, err));
    if (q8_names_get(&self->added, content) != Q8_NONE)
        return Q8_OK;
    if (q8_names_get(&self->ids, content) == Q8_NONE)
        Q8_TRY(q8_names_set(&self->ids, content, self->ids.count, err));
    q8_json_object(&self->json, NULL);
    q8_json_integer(&self->json, "id", (int64_t)q8_names_get(&self->ids, content));
    q8_json_string(&self->json, "content", content);
    for (size_t i = 0; i < Q8_LENGTH(keys); i++) {
        bool flag = strcmp(keys[i], "special") == 0;
        Q8_TRY(q8_part_flag(flags, keys[i], &flag, err));
        q8_json_bool(&self->json, keys[i], flag);
    }
    q8_json_close(&self->json);
    return q8_names_set(&self->added, content, 0, err);
}

static int compare_numeric_keys(const void *a, const void *b)
{
    const char *first = ((const q8_value *)a)->key;
    const char *second = ((const q8_value *)b)->key;
    if (strlen(first) != strlen(second))
        return strlen(first) < strlen(second) ? -1 : 1;
    return strcmp(first, second);
}

/* The keys of "added_tokens_decoder" are ids. */
static q8_status write_numbered_tokens(conversion *self, q8_error *err)
{
    const q8_value *object = q8_part_member(self->config, "added_tokens_decoder");
    if (!object)
        return Q8_OK;
    if (object->kind != Q8_VALUE_OBJECT || object->count > MAX_EXTRA_TOKENS)
        return q8_fail(err, Q8_EMALFORMED,
                       "'added_tokens_decoder' must be an object of at most %d tokens",
                       MAX_EXTRA_TOKENS);
    q8_value *tokens = q8_copy(self->arena, object->items, object->count * sizeof *tokens, err);
    Q8_TRY_ALLOC(tokens, err);
    qsort(tokens, object->count, sizeof *tokens, compare_numeric_keys);
    for (size_t i = 0; i < object->count; i++)
        Q8_TRY(write_token(self, NULL, &tokens[i], err));
    return Q8_OK;
}

static q8_status write_listed_tokens(conversion *self, const char *key, q8_error *err)
{
    const q8_value *member = q8_part_member(self->config, key);
    q8_value list = member ? *member : (q8_value){0};
    if (member && member->kind != Q8_VALUE_OBJECT)
        Q8_TRY_IN(q8_value_list(self->arena, member, MAX_EXTRA_TOKENS, &list, err), err, "'%s'",
                  key);
    for (size_t i = 0; i < list.count; i++)
        Q8_TRY(write_token(self, NULL, &list.items[i], err));
    return Q8_OK;
}

/* A role that the vocabulary lacks gets no new id, since the model would have no row for it. */
static q8_status write_added_tokens(conversion *self, q8_error *err)
{
    q8_json_array(&self->json, "added_tokens");
    Q8_TRY(write_numbered_tokens(self, err));
    for (size_t i = 0; i < ROLES; i++) {
        if (q8_names_get(&self->ids, self->names[i]) != Q8_NONE)
            Q8_TRY(
                write_token(self, self->names[i], q8_part_member(self->config, roles[i].key), err));
        else if (roles[i].is_needed)
            return q8_fail(err, Q8_EMALFORMED, "vocab.txt lacks its %s '%.64s'", roles[i].key,
                           self->names[i]);
    }
    Q8_TRY(write_listed_tokens(self, "additional_special_tokens", err));
    Q8_TRY(write_listed_tokens(self, "extra_special_tokens", err));
    q8_json_close(&self->json);
    return Q8_OK;
}

static q8_status write_normalizer(conversion *self, q8_error *err)
{
    bool lowercases = true;
    bool spaces_ideographs = true;
    Q8_TRY(q8_part_flag(self->config, "do_lower_case", &lowercases, err));
    Q8_TRY(q8_part_flag(self->config, "tokenize_chinese_chars", &spaces_ideographs, err));
    bool strips_accents = lowercases;
    Q8_TRY(q8_part_flag(self->config, "strip_accents", &strips_accents, err));
    q8_json *json = &self->json;
    q8_json_object(json, "normalizer");
    q8_json_string(json, "type", "BertNormalizer");
    q8_json_bool(json, "clean_text", true);
    q8_json_bool(json, "handle_chinese_chars", spaces_ideographs);
    q8_json_bool(json, "strip_accents", strips_accents);
    q8_json_bool(json, "lowercase", lowercases);
    q8_json_close(json);
    return Q8_OK;
}

static void write_named_id(conversion *self, const char *key, const char *name)
{
    q8_json_array(&self->json, key);
    q8_json_string(&self->json, NULL, name);
    q8_json_integer(&self->json, NULL, (int64_t)q8_names_get(&self->ids, name));
    q8_json_close(&self->json);
}

static q8_status write_tokenizer(conversion *self, q8_bytes vocab, q8_error *err)
{
    q8_json *json = &self->json;
    Q8_TRY(check_class(self->config, err));
    q8_json_object(json, NULL);
    q8_json_string(json, "version", "1.0");
    Q8_TRY(write_normalizer(self, err));
    q8_json_borrow(json, "pre_tokenizer", "{\"type\":\"BertPreTokenizer\"}");
    Q8_TRY(write_model(self, vocab, err));
    Q8_TRY(write_added_tokens(self, err));
    q8_json_object(json, "post_processor");
    q8_json_string(json, "type", "BertProcessing");
    write_named_id(self, "sep", self->names[SEP]);
    write_named_id(self, "cls", self->names[CLS]);
    return q8_json_finish(json, err);
}

q8_status q8_vocab_to_tokenizer_json(q8_arena *arena, q8_bytes vocab, const q8_value *config,
                                     q8_bytes *json, q8_error *err)
{
    q8_arena scratch = {
        .budget = arena->budget, .limit = arena->limit, .limit_name = arena->limit_name};
    q8_output out = {.arena = &scratch};
    conversion self = {.arena = &scratch,
                       .config = config,
                       .json = {.out = &out, .is_compact = true},
                       .ids.arena = &scratch,
                       .added.arena = &scratch};
    q8_status status = write_tokenizer(&self, q8_skip_byte_order_mark(vocab), err);
    if (status == Q8_OK) {
        out.arena = arena; /* for the joined copy alone */
        json->size = q8_output_size(&out);
        json->data = q8_output_join(&out, err);
        status = json->data ? Q8_OK : q8_failure(err);
    }
    q8_arena_release(&scratch);
    return status;
}
