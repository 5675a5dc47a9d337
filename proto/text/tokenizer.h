/* Text to token ids, as Hugging Face's `tokenizers` makes them. */
#pragma once

#include "proto/base/bytes.h"
#include "proto/base/value.h"

/** Immutable, so any threads may use it at once. */
typedef struct q8_tokenizer q8_tokenizer;

/**
 * Builds a tokenizer in `arena` from the text of a tokenizer.json, which it does not keep. A part
 * that q8d does not know is Q8_EFORMAT, with its name.
 */
q8_status q8_tokenizer_load(q8_passes *passes, q8_bytes json, q8_arena *arena,
                            const q8_tokenizer **out, q8_error *err);

/** Writes the tokenizer.json of a vocab.txt. `config` is its tokenizer_config.json, or NULL. */
q8_status q8_vocab_to_tokenizer_json(q8_arena *arena, q8_bytes vocab, const q8_value *config,
                                     q8_bytes *json, q8_error *err);

typedef struct {
    size_t id_limit, type_limit;           /* all that it can give are below these */
    size_t single_specials, pair_specials; /* how many tokens it adds to a text, and to a pair */
} q8_tokenizer_sizes;

q8_tokenizer_sizes q8_tokenizer_sizes_of(const q8_tokenizer *tokenizer);

/** The text of an added or special token, such as "[CLS]"; NULL for any other id. */
const char *q8_tokenizer_special_name(const q8_tokenizer *tokenizer, int32_t id);

/** Valid UTF-8, which may hold NULs. `second.data` is NULL unless it is a pair. */
typedef struct {
    q8_bytes first, second;
} q8_text;

typedef struct {
    q8_bytes prompt;   /* goes before each first text, with nothing between */
    size_t max_tokens; /* of a text or a pair, with its special tokens; 0 for no limit */
    bool cuts_left;    /* a long text keeps its end */
    bool omits_specials, drops_unknown;
    bool lowercases; /* before all else, whatever the tokenizer does */
    bool wants_spans;
} q8_tokenize_options;

/** Bytes of a text, its prompt included. A token that the tokenizer added has Q8_NO_SPAN twice. */
typedef struct {
    size_t start, stop;
} q8_span;

#define Q8_NO_SPAN SIZE_MAX

/** The tokens of all texts, end to end. Those of text i are [offsets[i], offsets[i + 1]). */
typedef struct {
    int32_t *ids, *types, *offsets;
    q8_span *spans;              /* NULL unless they were wanted */
    size_t cut_count, first_cut; /* how many texts were too long, and the first of them */
} q8_tokens;

/** Adds the passes that fill in `out`. The texts must live until then. */
q8_status q8_tokenize(q8_passes *passes, const q8_tokenizer *tokenizer, const q8_text *texts,
                      size_t count, const q8_tokenize_options *options, q8_tokens *out,
                      q8_error *err);
