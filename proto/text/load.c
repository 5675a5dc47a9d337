/* A tokenizer from its tokenizer.json. */
#include <stdlib.h>

#include "proto/json/read.h"
#include "proto/text/parts.h"

static const q8_part_def model_defs[] = {
    {"WordPiece", .load = q8_load_wordpiece},
    {"Unigram", .load = q8_load_unigram},
    {"BPE", .load = q8_load_bpe},
    {0},
};

static const q8_part_kind models = {"model", NULL, model_defs};

/* Old files do not name their model's type, but each type has a member of its own. */
static const char *implied_type(const q8_value *model)
{
    static const struct {
        const char *key, *type;
    } signs[] = {
        {"merges", "BPE"},
        {"unk_id", "Unigram"},
        {"max_input_chars_per_word", "WordPiece"},
        {"unk_token", "WordLevel"},
    };
    for (size_t i = 0; i < Q8_LENGTH(signs); i++)
        if (q8_value_member(model, signs[i].key))
            return signs[i].type;
    return NULL;
}

static q8_status load_model(q8_loading *loading, q8_error *err)
{
    const q8_value *model = q8_part_member(&loading->root, "model");
    if (!model)
        return q8_fail(err, Q8_EMALFORMED, "the tokenizer has no 'model'");
    const char *type = implied_type(model);
    Q8_TRY_IN(q8_part_text(model, "type", &type, err), err, "the tokenizer's model");
    return q8_load_part_as(loading, &models, type, model, err);
}

static q8_status load_kind(q8_loading *loading, const q8_part_kind *kind, q8_error *err)
{
    return q8_load_part(loading, kind, q8_value_member(&loading->root, kind->name), err);
}

static q8_status line_up_filters(void *context, q8_error *err)
{
    q8_loading *loading = context;
    q8_filter *filters =
        q8_alloc(loading->arena, (loading->filter_count + 3) * sizeof *filters, err);
    Q8_TRY_ALLOC(filters, err);
    size_t count = 0;
    filters[count++] = q8_lowercase_filter;
    if (loading->raw_added.apply)
        filters[count++] = loading->raw_added;
    for (size_t i = 0; i < loading->filter_count; i++) {
        if (i == loading->normalizer_count && loading->normalized_added.apply)
            filters[count++] = loading->normalized_added;
        filters[count++] = loading->filters[i];
    }
    loading->tokenizer->filters = filters;
    loading->tokenizer->filter_count = count;
    return Q8_OK;
}

static q8_status load_parts(void *context, q8_error *err)
{
    q8_loading *loading = context;
    Q8_TRY(load_kind(loading, &q8_normalizers, err));
    loading->normalizer_count = loading->filter_count;
    Q8_TRY(load_kind(loading, &q8_pre_tokenizers, err));
    q8_set_plain_templates(loading->tokenizer);
    Q8_TRY(load_kind(loading, &q8_post_processors, err));
    Q8_TRY(load_model(loading, err));
    Q8_TRY(q8_load_added_tokens(loading, err));
    return q8_passes_then(loading->passes, line_up_filters, loading, err);
}

static q8_status read_rest(void *context, q8_error *err)
{
    q8_loading *loading = context;
    const q8_bytes rest = loading->file.rest;
    Q8_TRY(q8_read_json(loading->passes, rest.data, rest.size, &loading->root, err));
    return q8_passes_then(loading->passes, load_parts, loading, err);
}

q8_status q8_tokenizer_load(q8_passes *passes, q8_bytes json, q8_arena *arena,
                            const q8_tokenizer **out, q8_error *err)
{
    q8_loading *loading = q8_alloc_zeroed(passes->arena, 1, sizeof *loading, err);
    Q8_TRY_ALLOC(loading, err);
    loading->passes = passes;
    loading->arena = arena;
    *out = loading->tokenizer = q8_alloc_zeroed(arena, 1, sizeof(q8_tokenizer), err);
    Q8_TRY_ALLOC(loading->tokenizer, err);
    loading->tokenizer->unknown_id = Q8_NO_ID;
    Q8_TRY(q8_split_tokenizer_file(passes, json, &loading->file, err));
    return q8_passes_then(passes, read_rest, loading, err);
}

static size_t type_limit(const q8_template *template)
{
    size_t limit = 0;
    for (size_t i = 0; i < template->count; i++)
        limit = q8_max(limit, (size_t) template->items[i].type + 1);
    return limit;
}

q8_tokenizer_sizes q8_tokenizer_sizes_of(const q8_tokenizer *tokenizer)
{
    return (q8_tokenizer_sizes){
        .id_limit = tokenizer->id_limit,
        .type_limit = q8_max(type_limit(&tokenizer->single), type_limit(&tokenizer->pair)),
        .single_specials = tokenizer->single.count - 1,
        .pair_specials = tokenizer->pair.count - 2,
    };
}

static const char *name_in_template(const q8_template *template, int32_t id)
{
    for (size_t i = 0; i < template->count; i++)
        if (template->items[i].name && template->items[i].id == id)
            return template->items[i].name;
    return NULL;
}

static int compare_with_id(const void *id, const void *token)
{
    const int32_t wanted = *(const int32_t *)id;
    const int32_t other = ((const q8_added_token *)token)->id;
    return (wanted > other) - (wanted < other);
}

const char *q8_tokenizer_special_name(const q8_tokenizer *tokenizer, int32_t id)
{
    const q8_added_token *added =
        bsearch(&id, tokenizer->added, tokenizer->added_count, sizeof *added, compare_with_id);
    if (added)
        return added->content;
    const char *name = name_in_template(&tokenizer->single, id);
    return name ? name : name_in_template(&tokenizer->pair, id);
}
