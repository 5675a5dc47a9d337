/* Post-processors say where special tokens go, which types tokens have, and how spans end. */
#include "proto/formats/values.h"
#include "proto/text/parts.h"

enum { MAX_TYPE = 255 };

static q8_template_item text_item(int32_t text, int32_t type)
{
    return (q8_template_item){NULL, text, type};
}

static q8_template_item with_type(q8_template_item item, int32_t type)
{
    item.type = type;
    return item;
}

void q8_set_plain_templates(q8_tokenizer *tokenizer)
{
    tokenizer->single = (q8_template){{text_item(0, 0)}, 1};
    tokenizer->pair = (q8_template){{text_item(0, 0), text_item(1, 1)}, 2};
}

static q8_status claim_templates(q8_loading *loading, q8_error *err)
{
    if (loading->has_template)
        return q8_fail(err, Q8_EFORMAT, "only one post-processor may add special tokens");
    loading->has_template = true;
    return Q8_OK;
}

static q8_status read_list(q8_loading *loading, const q8_value *part, const char *key,
                           q8_value *list, q8_error *err)
{
    const q8_value *member = q8_part_member(part, key);
    if (!member)
        return q8_fail(err, Q8_EMALFORMED, "'%s' must be a list", key);
    Q8_TRY_IN(q8_value_list(loading->passes->arena, member, Q8_MAX_TEMPLATE_ITEMS, list, err), err,
              "'%s'", key);
    return Q8_OK;
}

static q8_status special_item(q8_loading *loading, const char *name, const q8_value *id,
                              q8_template_item *item, q8_error *err)
{
    q8_tokenizer *tokenizer = loading->tokenizer;
    *item = (q8_template_item){.name = q8_copy(loading->arena, name, strlen(name), err)};
    Q8_TRY_ALLOC(item->name, err);
    Q8_TRY(q8_part_number(id, "id", Q8_MAX_ID, &item->id, err));
    tokenizer->id_limit = q8_max(tokenizer->id_limit, (size_t)item->id + 1);
    return Q8_OK;
}

static q8_status read_named_id(q8_loading *loading, const q8_value *part, const char *key,
                               q8_template_item *item, q8_error *err)
{
    q8_value list;
    Q8_TRY(read_list(loading, part, key, &list, err));
    if (list.count != 2 || list.items[0].kind != Q8_VALUE_STRING)
        return q8_fail(err, Q8_EMALFORMED, "'%s' must be a token and its id", key);
    return special_item(loading, list.items[0].string, &list.items[1], item, err);
}

/* Sets the template of one text, which BERT and RoBERTa share, and gives its two tokens. */
static q8_status read_cls_and_sep(q8_loading *loading, const q8_value *part, q8_template_item *cls,
                                  q8_template_item *sep, q8_error *err)
{
    Q8_TRY(claim_templates(loading, err));
    Q8_TRY(read_named_id(loading, part, "cls", cls, err));
    Q8_TRY(read_named_id(loading, part, "sep", sep, err));
    loading->tokenizer->single = (q8_template){{*cls, text_item(0, 0), *sep}, 3};
    return Q8_OK;
}

static q8_status load_bert(q8_loading *loading, const q8_value *part, q8_error *err)
{
    q8_template_item cls;
    q8_template_item sep;
    Q8_TRY(read_cls_and_sep(loading, part, &cls, &sep, err));
    loading->tokenizer->pair =
        (q8_template){{cls, text_item(0, 0), sep, text_item(1, 1), with_type(sep, 1)}, 5};
    return Q8_OK;
}

static q8_status load_trimming(q8_loading *loading, const q8_value *part, q8_error *err)
{
    q8_tokenizer *tokenizer = loading->tokenizer;
    bool trims = true;
    Q8_TRY(q8_part_flag(part, "trim_offsets", &trims, err));
    if (!trims)
        return Q8_OK;
    if (tokenizer->trims_spans || loading->has_template)
        return q8_fail(err, Q8_EFORMAT, "'trim_offsets' is not supported after another part");
    tokenizer->trims_spans = tokenizer->keeps_first_space = true;
    return q8_part_flag(part, "add_prefix_space", &tokenizer->keeps_first_space, err);
}

static q8_status load_roberta(q8_loading *loading, const q8_value *part, q8_error *err)
{
    q8_template_item cls;
    q8_template_item sep;
    Q8_TRY(load_trimming(loading, part, err));
    Q8_TRY(read_cls_and_sep(loading, part, &cls, &sep, err));
    loading->tokenizer->pair =
        (q8_template){{cls, text_item(0, 0), sep, sep, text_item(1, 0), sep}, 6};
    return Q8_OK;
}

static q8_status append(q8_template *template, q8_template_item item, q8_error *err)
{
    if (template->count == Q8_MAX_TEMPLATE_ITEMS)
        return q8_fail(err, Q8_EFORMAT, "a template may have at most %d items",
                       Q8_MAX_TEMPLATE_ITEMS);
    template->items[template->count++] = item;
    return Q8_OK;
}

static q8_status read_template_item(q8_loading *loading, const q8_value *part, const q8_value *item,
                                    q8_template *template, q8_error *err)
{
    const q8_value *text = q8_part_member(item, "Sequence");
    const q8_value *fields = text ? text : q8_part_member(item, "SpecialToken");
    const char *name = NULL;
    int32_t type = 0;
    Q8_TRY(q8_part_text(fields, "id", &name, err));
    Q8_TRY(q8_part_number(q8_part_member(fields, "type_id"), "type_id", MAX_TYPE, &type, err));
    if (text && strcmp(name, "A") != 0 && strcmp(name, "B") != 0)
        return q8_fail(err, Q8_EMALFORMED, "a Sequence must be A or B, not '%s'", name);
    if (text)
        return append(template, text_item(*name - 'A', type), err);
    const q8_value *special = q8_part_member(q8_part_member(part, "special_tokens"), name);
    if (!special)
        return q8_fail(err, Q8_EMALFORMED, "'special_tokens' lacks '%s'", name);
    q8_value ids;
    Q8_TRY(read_list(loading, special, "ids", &ids, err));
    for (size_t i = 0; i < ids.count; i++) {
        q8_template_item token;
        Q8_TRY(special_item(loading, name, &ids.items[i], &token, err));
        Q8_TRY(append(template, with_type(token, type), err));
    }
    return Q8_OK;
}

static q8_status read_template(q8_loading *loading, const q8_value *part, bool is_pair,
                               q8_error *err)
{
    const char *key = is_pair ? "pair" : "single";
    q8_template *template = is_pair ? &loading->tokenizer->pair : &loading->tokenizer->single;
    q8_value list;
    Q8_TRY(read_list(loading, part, key, &list, err));
    template->count = 0;
    for (size_t i = 0; i < list.count; i++)
        Q8_TRY(read_template_item(loading, part, &list.items[i], template, err));
    size_t uses[2] = {0};
    for (size_t i = 0; i < template->count; i++)
        if (!template->items[i].name)
            uses[template->items[i].id]++;
    if (uses[0] != 1 || uses[1] != is_pair)
        return q8_fail(err, Q8_EFORMAT, "'%s' must name each of its texts once", key);
    return Q8_OK;
}

static q8_status load_templates(q8_loading *loading, const q8_value *part, q8_error *err)
{
    Q8_TRY(claim_templates(loading, err));
    Q8_TRY(read_template(loading, part, false, err));
    return read_template(loading, part, true, err);
}

static const q8_part_def defs[] = {
    {"TemplateProcessing", .load = load_templates},
    {"BertProcessing", .load = load_bert},
    {"RobertaProcessing", .load = load_roberta},
    {"ByteLevel", .load = load_trimming},
    {0},
};

const q8_part_kind q8_post_processors = {"post_processor", "processors", defs};
