/* GPT-2's pre-tokenizer: it splits words, then writes each of their bytes as a character. */
#include <unistr.h>

#include "proto/text/parts.h"

static size_t add_prefix_space(q8_filter_run *run, const q8_unit *in, size_t count)
{
    bool *has_begun = run->state;
    for (size_t i = 0; i < count; i++) {
        if (!*has_begun && in[i].code != ' ' && !q8_is_boundary(in[i].code))
            q8_units_push_as(&run->out, in[i], ' ');
        *has_begun = !q8_is_boundary(in[i].code);
        q8_units_push(&run->out, in[i]);
    }
    return count;
}

typedef enum { NOTHING, SPACE, LETTER, NUMBER, OTHER } character_class;

static character_class class_of(uint32_t code)
{
    if (q8_is_boundary(code))
        return NOTHING;
    if (q8_is_white_space(code))
        return SPACE;
    if (((code | 0x20) >= 'a' && (code | 0x20) <= 'z') || q8_has_category(code, UC_CATEGORY_MASK_L))
        return LETTER;
    return q8_has_category(code, UC_CATEGORY_MASK_N) ? NUMBER : OTHER;
}

/* The length of the contraction at `in`, such as 'll, or 0. */
static size_t contraction_length(const q8_unit *in)
{
    static const char endings[][3] = {"s", "t", "re", "ve", "m", "ll", "d"};
    for (size_t i = 0; in->code == '\'' && i < Q8_LENGTH(endings); i++) {
        const uint8_t *ending = (const uint8_t *)endings[i];
        if (in[1].code == ending[0] && (!ending[1] || in[2].code == ending[1]))
            return 1 + strlen(endings[i]);
    }
    return 0;
}

/*
 * A word is a contraction, a run of one class with the space before it, or white space. The last
 * white space before a word never joins the rest.
 */
static size_t split_words(q8_filter_run *run, const q8_unit *in, size_t count)
{
    character_class *word = run->state; /* what would continue the last one */
    size_t i = 0;
    while (i < count) {
        const character_class class = class_of(in[i].code);
        const character_class next = class == SPACE ? class_of(in[i + 1].code) : NOTHING;
        size_t length = 1;
        if (next != NOTHING && next != SPACE) {
            q8_units_push_break(&run->out);
            *word = in[i].code == ' ' ? next : NOTHING;
        } else if (class != *word || class == NOTHING) {
            q8_units_push_break(&run->out);
            length = q8_max(contraction_length(in + i), 1);
            *word = length > 1 ? NOTHING : class;
        }
        for (; length; length--)
            q8_units_push(&run->out, in[i++]);
    }
    return i;
}

/* Bytes that Latin-1 can print stand for themselves. The others count up from U+0100. */
static uint32_t character_of_byte(uint32_t byte)
{
    enum { LOW = ' ' + 1, MIDDLE = 0xA0 - 0x7F + 1, SOFT_HYPHEN = 0xAD };
    if (byte <= ' ')
        return 0x100 + byte;
    if (byte >= 0x7F && byte <= 0xA0)
        return 0x100 + LOW + (byte - 0x7F);
    return byte == SOFT_HYPHEN ? 0x100 + LOW + MIDDLE : byte;
}

static size_t spell_bytes(q8_filter_run *run, const q8_unit *in, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (q8_is_boundary(in[i].code)) {
            q8_units_push(&run->out, in[i]);
            continue;
        }
        uint8_t bytes[4];
        const int size = u8_uctomb(bytes, in[i].code, sizeof bytes);
        for (int byte = 0; byte < size; byte++)
            q8_units_push_as(&run->out, in[i], character_of_byte(bytes[byte]));
    }
    return count;
}

q8_status q8_load_byte_level(q8_loading *loading, const q8_value *part, q8_error *err)
{
    static const q8_filter prefixing = {.apply = add_prefix_space, .state_bytes = sizeof(bool)};
    static const q8_filter splitting = {
        .apply = split_words, .lookahead = 2, .state_bytes = sizeof(character_class)};
    bool adds_prefix = true;
    bool splits = true;
    Q8_TRY(q8_part_flag(part, "add_prefix_space", &adds_prefix, err));
    Q8_TRY(q8_part_flag(part, "use_regex", &splits, err));
    if (adds_prefix)
        Q8_TRY(q8_add_filter(loading, prefixing, 0, err));
    if (splits)
        Q8_TRY(q8_add_filter(loading, splitting, 0, err));
    return q8_add_filter(loading, (q8_filter){.apply = spell_bytes}, 0, err);
}
