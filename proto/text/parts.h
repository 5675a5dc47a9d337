/* What a tokenizer is made of, and how each part of a tokenizer.json becomes filters. */
#pragma once

#include "proto/text/lists.h"
#include "proto/text/pipeline.h"
#include "proto/text/tokenizer.h"
#include "proto/text/vocabulary.h"

enum { Q8_MAX_FILTERS = 96, Q8_MAX_TEMPLATE_ITEMS = 32 };

typedef struct {
    const char *name; /* of a special token; NULL for a text */
    int32_t id;       /* for a text, 0 if it is the first and 1 if it is the second */
    int32_t type;
} q8_template_item;

/** Where special tokens go. It names its one text, or each of its two, exactly once. */
typedef struct {
    q8_template_item items[Q8_MAX_TEMPLATE_ITEMS];
    size_t count;
} q8_template;

typedef struct {
    const char *content;
    int32_t id;
    bool is_normalized, is_single_word, strips_left, strips_right;
} q8_added_token;

struct q8_tokenizer {
    const q8_filter *filters; /* the first is for the option `lowercases` alone */
    size_t filter_count;
    q8_vocabulary vocabulary;
    size_t piece_count; /* as the reference counts them, to number added tokens */
    size_t id_limit;
    int32_t unknown_id; /* or Q8_NO_ID */

    q8_added_token *added; /* in the order of their ids */
    size_t added_count;

    q8_template single, pair;
    bool trims_spans, keeps_first_space;
};

/** A load under way. What the tokenizer keeps goes in `arena`, and all else in that of `passes`. */
typedef struct {
    q8_passes *passes;
    q8_arena *arena;
    q8_tokenizer *tokenizer;
    q8_tokenizer_file file;
    q8_value root;

    q8_filter filters[Q8_MAX_FILTERS]; /* normalizers, then pre-tokenizers, then the model */
    size_t filter_count, normalizer_count;
    q8_filter raw_added, normalized_added; /* `apply` is NULL if there are no such tokens */
    bool has_template;
} q8_loading;

/** Reads one object of the file, such as a normalizer. */
typedef q8_status q8_part_fn(q8_loading *loading, const q8_value *part, q8_error *err);

typedef struct {
    const char *type;
    q8_part_fn *load;
    const q8_filter *filters[2]; /* in place of `load`, for a part without options */
} q8_part_def;

typedef struct {
    const char *name;         /* its key in the file */
    const char *sequence_key; /* of the list in a "Sequence" of such parts, or NULL */
    const q8_part_def *defs;  /* ends with a NULL type */
} q8_part_kind;

extern const q8_part_kind q8_normalizers, q8_pre_tokenizers, q8_post_processors;

/** Loads a part, or a Sequence of them, by its "type". NULL and null are no part. */
q8_status q8_load_part(q8_loading *loading, const q8_part_kind *kind, const q8_value *part,
                       q8_error *err);

/** The same for one part whose type is known. */
q8_status q8_load_part_as(q8_loading *loading, const q8_part_kind *kind, const char *type,
                          const q8_value *part, q8_error *err);

/** Appends a filter, with a lasting copy of its settings unless `settings_bytes` is 0. */
q8_status q8_add_filter(q8_loading *loading, q8_filter filter, size_t settings_bytes,
                        q8_error *err);

/* ---- The members of a part. One that is null counts as absent. ---- */

const q8_value *q8_part_member(const q8_value *part, const char *key);

/** Leaves `*out` alone if the member is absent. */
q8_status q8_part_flag(const q8_value *part, const char *key, bool *out, q8_error *err);

/** A string of at most Q8_LONGEST_PIECE bytes. If it is absent, `*out` must hold a default. */
q8_status q8_part_text(const q8_value *part, const char *key, const char **out, q8_error *err);

/** The same, as a copy in the tokenizer's arena. */
q8_status q8_part_kept_text(q8_loading *loading, const q8_value *part, const char *key,
                            const char **out, q8_error *err);

/** A whole number from 0 to `most`. `name` is for the message, and `value` may be NULL. */
q8_status q8_part_number(const q8_value *value, const char *name, int32_t most, int32_t *out,
                         q8_error *err);

/** Fails unless each of `keys`, which end with NULL, is absent, false, 0 or "". */
q8_status q8_part_refuse_options(const q8_value *part, const char *const *keys, q8_error *err);

static inline q8_bytes q8_text_bytes(const char *text)
{
    return (q8_bytes){text, strlen(text)};
}

/* ---- For models ---- */

/** Adds the passes that fill the tokenizer's vocabulary: `take` puts each item in it. */
q8_status q8_read_vocabulary(q8_loading *loading, char bracket, q8_list_item_fn *take,
                             void *context, q8_error *err);

/** The same for an object of pieces and their ids. */
q8_status q8_read_numbered_vocabulary(q8_loading *loading, q8_error *err);

/** Once it is filled, sets the unknown token. */
q8_status q8_set_unknown_token(q8_tokenizer *tokenizer, const char *text, q8_error *err);

/** Fails if a piece is too long to be matched. */
q8_status q8_check_piece_lengths(const q8_vocabulary *vocabulary, q8_error *err);

/* ---- Parts with files of their own ---- */

q8_part_fn q8_load_character_map, q8_load_byte_level;
q8_part_fn q8_load_wordpiece, q8_load_unigram, q8_load_bpe;

extern const q8_filter q8_lowercase_filter;
extern const q8_filter q8_canonical_filter, q8_compatibility_filter; /* NFD and NFKD */
extern const q8_filter q8_composing_filter; /* directly after one of those, for NFC and NFKC */

/** Adds the passes that read "added_tokens", once the vocabulary and the normalizers are there. */
q8_status q8_load_added_tokens(q8_loading *loading, q8_error *err);

/** Sets the templates of a tokenizer that adds no special tokens. */
void q8_set_plain_templates(q8_tokenizer *tokenizer);
