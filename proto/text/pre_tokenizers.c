/* The table of pre-tokenizers, which put breaks between words, and the simple ones. */
#include <unistr.h>

#include "proto/text/parts.h"

static bool is_punctuation(uint32_t code)
{
    if (code >= 0x80)
        return q8_has_category(code, UC_CATEGORY_MASK_P);
    const bool is_letter = (code | 0x20) >= 'a' && (code | 0x20) <= 'z';
    return !is_letter && code > ' ' && code <= '~' && !q8_is_digit((char)code);
}

static size_t split_for_bert(q8_filter_run *run, const q8_unit *in, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (is_punctuation(in[i].code)) {
            q8_units_push_break(&run->out);
            q8_units_push(&run->out, in[i]);
            q8_units_push_break(&run->out);
        } else {
            q8_units_push_as(&run->out, in[i],
                             q8_is_white_space(in[i].code) ? Q8_BREAK : in[i].code);
        }
    }
    return count;
}

static size_t split_at_spaces(q8_filter_run *run, const q8_unit *in, size_t count)
{
    for (size_t i = 0; i < count; i++)
        q8_units_push_as(&run->out, in[i], q8_is_white_space(in[i].code) ? Q8_BREAK : in[i].code);
    return count;
}

static size_t split_at_word_edges(q8_filter_run *run, const q8_unit *in, size_t count)
{
    bool *was_in_word = run->state;
    for (size_t i = 0; i < count; i++) {
        const bool is_in_word = q8_is_word_character(in[i].code);
        if (is_in_word != *was_in_word)
            q8_units_push_break(&run->out);
        *was_in_word = is_in_word;
        q8_units_push(&run->out, in[i]);
    }
    return count;
}

typedef struct {
    ucs4_t mark; /* stands for a space */
    bool prepends_first, prepends_later, splits;
} metaspace_settings;

static size_t mark_spaces(q8_filter_run *run, const q8_unit *in, size_t count)
{
    const metaspace_settings *settings = run->settings;
    bool *has_begun = run->state;
    for (size_t i = 0; i < count; i++) {
        const uint32_t code = in[i].code == ' ' ? settings->mark : in[i].code;
        if (code == settings->mark) {
            if (settings->splits)
                q8_units_push_break(&run->out);
        } else if (!*has_begun && !q8_is_boundary(code)) {
            if (in[i].start == 0 ? settings->prepends_first : settings->prepends_later)
                q8_units_push_as(&run->out, in[i], settings->mark);
        }
        *has_begun = !q8_is_boundary(code);
        q8_units_push_as(&run->out, in[i], code);
    }
    return count;
}

static q8_status load_metaspace(q8_loading *loading, const q8_value *part, q8_error *err)
{
    metaspace_settings settings = {.splits = true};
    const char *mark = NULL;
    Q8_TRY(q8_part_text(part, "replacement", &mark, err));
    const uint8_t *rest = u8_next(&settings.mark, (const uint8_t *)mark);
    if (!rest || *rest)
        return q8_fail(err, Q8_EMALFORMED, "'replacement' must be one character");
    bool adds_prefix = true;
    Q8_TRY(q8_part_flag(part, "add_prefix_space", &adds_prefix, err));
    const char *scheme = adds_prefix ? "always" : "never";
    Q8_TRY(q8_part_text(part, "prepend_scheme", &scheme, err));
    settings.prepends_later = strcmp(scheme, "always") == 0;
    settings.prepends_first = settings.prepends_later || strcmp(scheme, "first") == 0;
    if (!settings.prepends_first && strcmp(scheme, "never") != 0)
        return q8_fail(err, Q8_EFORMAT, "the prepend_scheme '%s' is not supported", scheme);
    if (settings.prepends_first && !adds_prefix)
        return q8_fail(err, Q8_EMALFORMED, "'add_prefix_space' contradicts 'prepend_scheme'");
    Q8_TRY(q8_part_flag(part, "split", &settings.splits, err));
    const q8_filter filter = {
        .apply = mark_spaces, .settings = &settings, .state_bytes = sizeof(bool)};
    return q8_add_filter(loading, filter, sizeof settings, err);
}

static const q8_filter bert_filter = {.apply = split_for_bert};
static const q8_filter space_filter = {.apply = split_at_spaces};
static const q8_filter word_edge_filter = {
    .apply = split_at_word_edges, .state_bytes = sizeof(bool), .extra_ns = 10};

static const q8_part_def defs[] = {
    {"BertPreTokenizer", .filters = {&bert_filter}},
    {"WhitespaceSplit", .filters = {&space_filter}},
    {"Whitespace", .filters = {&word_edge_filter, &space_filter}},
    {"Metaspace", .load = load_metaspace},
    {"ByteLevel", .load = q8_load_byte_level},
    {0},
};

const q8_part_kind q8_pre_tokenizers = {"pre_tokenizer", "pretokenizers", defs};
