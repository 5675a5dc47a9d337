#include "proto/text/parts.h"

#include "kernels/base/words.h"
#include "proto/formats/values.h"

static q8_status load_def(q8_loading *loading, const q8_part_def *def, const q8_value *part,
                          q8_error *err)
{
    for (size_t i = 0; i < Q8_LENGTH(def->filters) && def->filters[i]; i++)
        Q8_TRY(q8_add_filter(loading, *def->filters[i], 0, err));
    return def->load ? def->load(loading, part, err) : Q8_OK;
}

q8_status q8_load_part_as(q8_loading *loading, const q8_part_kind *kind, const char *type,
                          const q8_value *part, q8_error *err)
{
    q8_name_list known = {0};
    for (const q8_part_def *def = kind->defs; def->type; def++) {
        if (strcmp(def->type, type) == 0) {
            Q8_TRY_IN(load_def(loading, def, part, err), err, "the tokenizer's %s %s", kind->name,
                      type);
            return Q8_OK;
        }
        q8_name_list_add(&known, def->type);
    }
    return q8_fail(err, Q8_EFORMAT, "the tokenizer's %s '%.64s' is not supported; q8d has %s",
                   kind->name, type, known.text);
}

/* The JSON reader's limit on depth bounds the recursion. */
q8_status q8_load_part(q8_loading *loading, const q8_part_kind *kind, const q8_value *part,
                       q8_error *err)
{
    if (!part || part->kind == Q8_VALUE_NULL)
        return Q8_OK;
    const char *type = NULL;
    Q8_TRY_IN(q8_part_text(part, "type", &type, err), err, "the tokenizer's %s", kind->name);
    if (strcmp(type, "Sequence") != 0)
        return q8_load_part_as(loading, kind, type, part, err);
    const q8_value *member = q8_part_member(part, kind->sequence_key);
    if (!member)
        return q8_fail(err, Q8_EMALFORMED, "the tokenizer's Sequence has no '%s'",
                       kind->sequence_key);
    q8_value list;
    Q8_TRY_IN(q8_value_list(loading->passes->arena, member, Q8_MAX_FILTERS, &list, err), err,
              "the tokenizer's %s", kind->sequence_key);
    for (size_t i = 0; i < list.count; i++)
        Q8_TRY(q8_load_part(loading, kind, &list.items[i], err));
    return Q8_OK;
}

q8_status q8_add_filter(q8_loading *loading, q8_filter filter, size_t settings_bytes, q8_error *err)
{
    if (loading->filter_count == Q8_MAX_FILTERS)
        return q8_fail(err, Q8_EFORMAT, "the tokenizer has too many parts");
    if (settings_bytes) {
        filter.settings = q8_copy(loading->arena, filter.settings, settings_bytes, err);
        Q8_TRY_ALLOC(filter.settings, err);
    }
    loading->filters[loading->filter_count++] = filter;
    return Q8_OK;
}

const q8_value *q8_part_member(const q8_value *part, const char *key)
{
    const q8_value *member = q8_value_member(part, key);
    return member && member->kind != Q8_VALUE_NULL ? member : NULL;
}

q8_status q8_part_flag(const q8_value *part, const char *key, bool *out, q8_error *err)
{
    const q8_value *member = q8_part_member(part, key);
    if (member && member->kind != Q8_VALUE_BOOL)
        return q8_fail(err, Q8_EMALFORMED, "'%s' must be true or false", key);
    if (member)
        *out = member->truth;
    return Q8_OK;
}

q8_status q8_part_text(const q8_value *part, const char *key, const char **out, q8_error *err)
{
    const q8_value *member = q8_part_member(part, key);
    if (member ? member->kind != Q8_VALUE_STRING : !*out)
        return q8_fail(err, Q8_EMALFORMED, "'%s' must be a string", key);
    if (member)
        *out = member->string;
    if (strnlen(*out, Q8_LONGEST_PIECE + 1) > Q8_LONGEST_PIECE)
        return q8_fail(err, Q8_EFORMAT, "'%s' has more than %d bytes", key, Q8_LONGEST_PIECE);
    return Q8_OK;
}

q8_status q8_part_kept_text(q8_loading *loading, const q8_value *part, const char *key,
                            const char **out, q8_error *err)
{
    Q8_TRY(q8_part_text(part, key, out, err));
    *out = q8_copy(loading->arena, *out, strlen(*out), err);
    return *out ? Q8_OK : q8_failure(err);
}

q8_status q8_part_number(const q8_value *value, const char *name, int32_t most, int32_t *out,
                         q8_error *err)
{
    int64_t number = 0;
    if (!value || q8_value_integer(value, 0, most, &number, err) != Q8_OK)
        return q8_fail(err, Q8_EFORMAT, "'%s' must be a whole number from 0 to %d", name, most);
    *out = (int32_t)number;
    return Q8_OK;
}

static bool is_switched_off(const q8_value *option)
{
    int64_t zero = 0;
    if (option->kind == Q8_VALUE_BOOL)
        return !option->truth;
    if (option->kind == Q8_VALUE_STRING)
        return !*option->string;
    return q8_value_integer(option, 0, 0, &zero, &(q8_error){0}) == Q8_OK;
}

q8_status q8_part_refuse_options(const q8_value *part, const char *const *keys, q8_error *err)
{
    for (; *keys; keys++) {
        const q8_value *option = q8_part_member(part, *keys);
        if (option && !is_switched_off(option))
            return q8_fail(err, Q8_EFORMAT, "the option '%s' is not supported", *keys);
    }
    return Q8_OK;
}

q8_status q8_read_vocabulary(q8_loading *loading, char bracket, q8_list_item_fn *take,
                             void *context, q8_error *err)
{
    const q8_long_list *list = &loading->file.vocab;
    if (!list->start || *list->start != bracket)
        return q8_fail(err, Q8_EMALFORMED, "'vocab' must be %s",
                       bracket == '{' ? "an object" : "a list");
    Q8_TRY(q8_vocabulary_start(loading->passes, loading->arena, list->most_items,
                               list->most_text_bytes, &loading->tokenizer->vocabulary, err));
    return q8_read_long_list(loading->passes, list, take, context, err);
}

static q8_status take_numbered_piece(void *context, const q8_list_item *item, q8_error *err)
{
    q8_tokenizer *tokenizer = context;
    int64_t id = 0;
    if (q8_decimal_integer(&item->number, 0, Q8_MAX_ID, &id, err) != Q8_OK)
        return q8_fail(err, Q8_EFORMAT, "the tokenizer's ids must be whole numbers from 0 to %d",
                       Q8_MAX_ID);
    Q8_TRY(q8_vocabulary_put(&tokenizer->vocabulary, item->text, (int32_t)id, err));
    tokenizer->id_limit = q8_max(tokenizer->id_limit, (size_t)id + 1);
    tokenizer->piece_count = tokenizer->vocabulary.count;
    return Q8_OK;
}

q8_status q8_read_numbered_vocabulary(q8_loading *loading, q8_error *err)
{
    return q8_read_vocabulary(loading, '{', take_numbered_piece, loading->tokenizer, err);
}

q8_status q8_set_unknown_token(q8_tokenizer *tokenizer, const char *text, q8_error *err)
{
    tokenizer->unknown_id = q8_vocabulary_get(&tokenizer->vocabulary, q8_text_bytes(text));
    if (tokenizer->unknown_id == Q8_NO_ID)
        return q8_fail(err, Q8_EMALFORMED, "the tokenizer's vocabulary lacks its unk_token '%s'",
                       text);
    return Q8_OK;
}

q8_status q8_check_piece_lengths(const q8_vocabulary *vocabulary, q8_error *err)
{
    if (vocabulary->longest > Q8_LONGEST_PIECE)
        return q8_fail(err, Q8_EFORMAT, "a piece of the tokenizer has more than %d characters",
                       Q8_LONGEST_PIECE);
    return Q8_OK;
}
