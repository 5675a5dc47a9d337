/* The table of normalizers, and the simple ones. */
#include <unicase.h>
#include <unistr.h>

#include "proto/text/parts.h"

enum { CAPITAL_I_WITH_DOT = 0x130, DOT_ABOVE = 0x307, REPLACEMENT_CHARACTER = 0xFFFD };

/* Each character alone, so a final sigma is like any other. Only one of them becomes two. */
static size_t lowercase(q8_filter_run *run, const q8_unit *in, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const uint32_t code = in[i].code;
        if (code < 0x80 || q8_is_boundary(code)) {
            q8_units_push_as(&run->out, in[i], code >= 'A' && code <= 'Z' ? code | 0x20 : code);
            continue;
        }
        q8_units_push_as(&run->out, in[i], uc_tolower(code));
        if (code == CAPITAL_I_WITH_DOT)
            q8_units_push_as(&run->out, in[i], DOT_ABOVE);
    }
    return count;
}

const q8_filter q8_lowercase_filter = {.apply = lowercase};

static size_t drop_marks(q8_filter_run *run, const q8_unit *in, size_t count)
{
    const uint32_t *categories = run->settings;
    for (size_t i = 0; i < count; i++)
        if (in[i].code < 0x80 || !q8_has_category(in[i].code, *categories))
            q8_units_push(&run->out, in[i]);
    return count;
}

static q8_status add_mark_filter(q8_loading *loading, uint32_t categories, q8_error *err)
{
    const q8_filter filter = {.apply = drop_marks, .settings = &categories};
    return q8_add_filter(loading, filter, sizeof categories, err);
}

typedef struct {
    bool cleans, spaces_ideographs;
} bert_settings;

static bool is_ideograph(uint32_t code)
{
    /* The reference leaves out U+2B820 to U+2B91F. */
    static const uint32_t ranges[][2] = {
        {0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},   {0x20000, 0x2A6DF},
        {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF}, {0x2F800, 0x2FA1F},
    };
    for (size_t i = 0; i < Q8_LENGTH(ranges) && code >= ranges[i][0]; i++)
        if (code <= ranges[i][1])
            return true;
    return false;
}

static bool is_unclean(uint32_t code)
{
    if (code == '\t' || code == '\n' || code == '\r')
        return false;
    return code == REPLACEMENT_CHARACTER ||
           q8_has_category(code, UC_CATEGORY_MASK_Cc | UC_CATEGORY_MASK_Cf | UC_CATEGORY_MASK_Co);
}

static size_t clean_for_bert(q8_filter_run *run, const q8_unit *in, size_t count)
{
    const bert_settings *settings = run->settings;
    for (size_t i = 0; i < count; i++) {
        const uint32_t code = in[i].code;
        const bool is_printable_ascii = code >= ' ' && code <= '~';
        if (!is_printable_ascii && settings->spaces_ideographs && is_ideograph(code)) {
            q8_units_push_as(&run->out, in[i], ' ');
            q8_units_push(&run->out, in[i]);
            q8_units_push_as(&run->out, in[i], ' ');
        } else if (is_printable_ascii || !settings->cleans) {
            q8_units_push(&run->out, in[i]);
        } else if (!is_unclean(code)) {
            q8_units_push_as(&run->out, in[i], q8_is_white_space(code) ? ' ' : code);
        }
    }
    return count;
}

static q8_status load_bert(q8_loading *loading, const q8_value *part, q8_error *err)
{
    bert_settings settings = {true, true};
    bool lowercases = true;
    Q8_TRY(q8_part_flag(part, "clean_text", &settings.cleans, err));
    Q8_TRY(q8_part_flag(part, "handle_chinese_chars", &settings.spaces_ideographs, err));
    Q8_TRY(q8_part_flag(part, "lowercase", &lowercases, err));
    bool strips_accents = lowercases;
    Q8_TRY(q8_part_flag(part, "strip_accents", &strips_accents, err));
    const q8_filter cleaning = {.apply = clean_for_bert, .settings = &settings};
    Q8_TRY(q8_add_filter(loading, cleaning, sizeof settings, err));
    if (strips_accents) {
        Q8_TRY(q8_add_filter(loading, q8_canonical_filter, 0, err));
        Q8_TRY(add_mark_filter(loading, UC_CATEGORY_MASK_Mn, err));
    }
    return lowercases ? q8_add_filter(loading, q8_lowercase_filter, 0, err) : Q8_OK;
}

typedef struct {
    bool left, right;
} strip_settings;

static size_t strip(q8_filter_run *run, const q8_unit *in, size_t count)
{
    const strip_settings *settings = run->settings;
    bool *has_begun = run->state;
    q8_units *out = &run->out;
    for (size_t i = 0; i < count; i++) {
        const bool is_space = q8_is_white_space(in[i].code);
        if (is_space && settings->left && !*has_begun)
            continue;
        *has_begun = !q8_is_boundary(in[i].code);
        if (!*has_begun)
            out->count = out->ready;
        q8_units_push(out, in[i]);
        if (!is_space || !settings->right)
            out->ready = out->count;
    }
    return count;
}

static q8_status load_strip(q8_loading *loading, const q8_value *part, q8_error *err)
{
    strip_settings settings = {true, true};
    Q8_TRY(q8_part_flag(part, "strip_left", &settings.left, err));
    Q8_TRY(q8_part_flag(part, "strip_right", &settings.right, err));
    const q8_filter filter = {
        .apply = strip, .settings = &settings, .state_bytes = sizeof(bool), .holds_back = true};
    return q8_add_filter(loading, filter, sizeof settings, err);
}

/* A regular expression that matches a run of like characters. */
typedef struct {
    const char *regex;
    bool (*is_member)(uint32_t code);
    bool needs_two;
} run_pattern;

static bool is_blank(uint32_t code)
{
    return code == ' ';
}

static const run_pattern run_patterns[] = {
    {" {2,}", is_blank, true},
    {"\\s+", q8_is_white_space, false},
};

/* The content takes the place of the last character of a match, as in the reference. */
typedef struct {
    const char *string, *content;
    const run_pattern *pattern;
} replace_settings;

/* How many units spell `text`, or 0. */
static size_t match_string(const char *text, const q8_unit *units)
{
    const uint8_t *at = (const uint8_t *)text;
    if (*at < 0x80 && *at != units->code)
        return 0;
    size_t length = 0;
    for (ucs4_t code; (at = u8_next(&code, at)); length++)
        if (units[length].code != code)
            return 0;
    return length;
}

static size_t replace_string(q8_filter_run *run, const q8_unit *in, size_t count)
{
    const replace_settings *settings = run->settings;
    size_t i = 0;
    while (i < count) {
        const size_t length = match_string(settings->string, in + i);
        if (length)
            q8_units_push_text(&run->out, in[i + length - 1], settings->content);
        else
            q8_units_push(&run->out, in[i]);
        i += q8_max(length, 1);
    }
    return i;
}

static size_t replace_runs(q8_filter_run *run, const q8_unit *in, size_t count)
{
    const replace_settings *settings = run->settings;
    const run_pattern *pattern = settings->pattern;
    bool *is_in_run = run->state;
    for (size_t i = 0; i < count; i++) {
        const bool is_member = pattern->is_member(in[i].code);
        const bool is_match = is_member && (*is_in_run || !pattern->needs_two);
        *is_in_run = is_member && pattern->is_member(in[i + 1].code);
        if (*is_in_run)
            continue;
        if (is_match)
            q8_units_push_text(&run->out, in[i], settings->content);
        else
            q8_units_push(&run->out, in[i]);
    }
    return count;
}

static q8_status load_replace(q8_loading *loading, const q8_value *part, q8_error *err)
{
    replace_settings settings = {0};
    Q8_TRY(q8_part_kept_text(loading, part, "content", &settings.content, err));
    const q8_value *pattern = q8_part_member(part, "pattern");
    if (!q8_part_member(pattern, "Regex")) {
        Q8_TRY(q8_part_kept_text(loading, pattern, "String", &settings.string, err));
        if (!*settings.string)
            return q8_fail(err, Q8_EFORMAT, "an empty 'String' is not supported");
        const q8_filter filter = {
            .apply = replace_string, .settings = &settings, .lookahead = strlen(settings.string)};
        return q8_add_filter(loading, filter, sizeof settings, err);
    }
    const char *regex = NULL;
    Q8_TRY(q8_part_text(pattern, "Regex", &regex, err));
    for (size_t i = 0; i < Q8_LENGTH(run_patterns); i++)
        if (strcmp(regex, run_patterns[i].regex) == 0)
            settings.pattern = &run_patterns[i];
    if (!settings.pattern)
        return q8_fail(err, Q8_EFORMAT, "the Regex '%s' is not supported", regex);
    const q8_filter filter = {
        .apply = replace_runs, .settings = &settings, .lookahead = 1, .state_bytes = sizeof(bool)};
    return q8_add_filter(loading, filter, sizeof settings, err);
}

static q8_status load_strip_accents(q8_loading *loading, const q8_value *part, q8_error *err)
{
    (void)part;
    return add_mark_filter(loading, UC_CATEGORY_MASK_M, err);
}

static const q8_part_def defs[] = {
    {"BertNormalizer", .load = load_bert},
    {"Precompiled", .load = q8_load_character_map},
    {"NFC", .filters = {&q8_canonical_filter, &q8_composing_filter}},
    {"NFD", .filters = {&q8_canonical_filter}},
    {"NFKC", .filters = {&q8_compatibility_filter, &q8_composing_filter}},
    {"NFKD", .filters = {&q8_compatibility_filter}},
    {"Lowercase", .filters = {&q8_lowercase_filter}},
    {"StripAccents", .load = load_strip_accents},
    {"Strip", .load = load_strip},
    {"Replace", .load = load_replace},
    {0},
};

const q8_part_kind q8_normalizers = {"normalizer", "normalizers", defs};
