/* WordPiece: the longest piece that fits, again and again. */
#include "proto/text/parts.h"

enum { MAX_WORD_LIMIT = 4096 };

typedef struct {
    const q8_tokenizer *tokenizer;
    const char *prefix; /* of every piece but a word's first */
    size_t longest_word;
} wordpiece;

static void push_token(q8_units *out, int32_t id, const q8_unit *first, const q8_unit *last)
{
    q8_units_push(out, (q8_unit){Q8_TOKEN | (uint32_t)id, first->start, last->stop, {0}});
}

/* False if some part of the word has no piece. */
static bool push_pieces(const wordpiece *model, const q8_unit *word, size_t length, q8_units *out)
{
    for (size_t at = 0; at < length;) {
        const q8_match match = q8_vocabulary_longest(&model->tokenizer->vocabulary,
                                                     at ? model->prefix : "", word + at);
        if (!match.length)
            return false;
        push_token(out, match.id, word + at, word + at + match.length - 1);
        at += match.length;
    }
    return true;
}

/* The unknown token of an overlong word is held back, and stretched over the rest of the word. */
static size_t split_words(q8_filter_run *run, const q8_unit *in, size_t count)
{
    const wordpiece *model = run->settings;
    q8_units *out = &run->out;
    size_t i = 0;
    while (i < count) {
        if (q8_is_boundary(in[i].code)) {
            if (in[i].code != Q8_BREAK)
                q8_units_push(out, in[i]);
            out->ready = out->count;
            i++;
        } else if (out->ready < out->count) {
            out->items[out->ready].stop = in[i++].stop;
        } else {
            size_t length = 1;
            while (length <= model->longest_word && !q8_is_boundary(in[i + length].code))
                length++;
            const bool is_overlong = length > model->longest_word;
            if (is_overlong || !push_pieces(model, in + i, length, out)) {
                out->count = out->ready;
                push_token(out, model->tokenizer->unknown_id, in + i, in + i + length - 1);
            }
            if (!is_overlong)
                out->ready = out->count;
            i += length;
        }
    }
    return i;
}

static q8_status check_vocabulary(void *context, q8_error *err)
{
    q8_loading *loading = context;
    const char *unknown = "[UNK]";
    Q8_TRY(q8_part_text(q8_part_member(&loading->root, "model"), "unk_token", &unknown, err));
    Q8_TRY(q8_set_unknown_token(loading->tokenizer, unknown, err));
    return q8_check_piece_lengths(&loading->tokenizer->vocabulary, err);
}

q8_status q8_load_wordpiece(q8_loading *loading, const q8_value *part, q8_error *err)
{
    static const char limit_key[] = "max_input_chars_per_word";
    int32_t limit = 100;
    if (q8_part_member(part, limit_key))
        Q8_TRY(q8_part_number(q8_part_member(part, limit_key), limit_key, MAX_WORD_LIMIT, &limit,
                              err));
    wordpiece model = {loading->tokenizer, "##", (size_t)limit};
    Q8_TRY(q8_part_kept_text(loading, part, "continuing_subword_prefix", &model.prefix, err));
    const q8_filter filter = {.apply = split_words,
                              .settings = &model,
                              .lookahead = model.longest_word,
                              .extra_ns = 20,
                              .holds_back = true};
    Q8_TRY(q8_add_filter(loading, filter, sizeof model, err));
    Q8_TRY(q8_read_numbered_vocabulary(loading, err));
    return q8_passes_then(loading->passes, check_vocabulary, loading, err);
}
