/* Added tokens, such as [SEP], are found in a text before it is split into words. */
#include <stdlib.h>
#include <unistr.h>

#include "proto/base/slicing.h"
#include "proto/formats/values.h"
#include "proto/text/parts.h"

enum { MAX_ADDED_TOKENS = 1 << 16, TOKEN_NS = 500 };

/* The tokens that are found before normalizing, or those found after it. */
typedef struct {
    q8_vocabulary patterns; /* its ids are positions in `tokens` */
    const q8_added_token *tokens;
    bool strips_left; /* one of them does */
} token_set;

typedef struct {
    uint32_t previous;
    const q8_added_token *open; /* its characters are held back, since white space may follow */
} search_state;

static void close_token(q8_filter_run *run)
{
    search_state *state = run->state;
    q8_units *out = &run->out;
    if (out->ready < out->count) {
        q8_unit *characters = out->items + out->ready;
        *characters = q8_token_of(state->open->id, characters, out->count - out->ready);
        out->count = ++out->ready;
    }
    state->open = NULL;
}

static void open_token(q8_filter_run *run, const q8_added_token *token, const q8_unit *in,
                       size_t length)
{
    search_state *state = run->state;
    if (state->open)
        close_token(run);
    if (!token->strips_left)
        run->out.ready = run->out.count;
    for (size_t i = 0; i < length; i++)
        q8_units_push(&run->out, in[i]);
    state->open = token;
    if (!token->strips_right)
        close_token(run);
}

/* White space is held back if a token may yet swallow it. */
static inline void pass_on(q8_filter_run *run, q8_unit unit)
{
    const token_set *set = run->settings;
    const search_state *state = run->state;
    const bool is_held = (state->open || set->strips_left) && q8_is_white_space(unit.code);
    if (state->open && !is_held)
        close_token(run);
    q8_units_push(&run->out, unit);
    if (!is_held)
        run->out.ready = run->out.count;
}

static size_t find_tokens(q8_filter_run *run, const q8_unit *in, size_t count)
{
    const token_set *set = run->settings;
    search_state *state = run->state;
    size_t i = 0;
    while (i < count) {
        q8_match match = {0};
        if (q8_vocabulary_reach(&set->patterns, in[i].code))
            match = q8_vocabulary_longest(&set->patterns, "", in + i);
        if (!match.length) {
            pass_on(run, in[i++]);
            continue;
        }
        const q8_added_token *token = &set->tokens[match.id];
        if (token->is_single_word && (q8_is_word_character(i ? in[i - 1].code : state->previous) ||
                                      q8_is_word_character(in[i + match.length].code))) {
            for (size_t j = 0; j < match.length; j++)
                pass_on(run, in[i + j]);
        } else {
            open_token(run, token, in + i, match.length);
        }
        i += match.length;
    }
    state->previous = in[i - 1].code;
    return i;
}

typedef struct {
    q8_loading *loading;
    q8_value list;
    size_t new_count;       /* of tokens that the vocabulary lacks */
    q8_vocabulary contents; /* to positions in the tokenizer's `added` */
    q8_pipeline *normalizer;
    q8_bytes *patterns; /* by the same positions */
    size_t pattern_counts[2], pattern_bytes[2];
    token_set *sets[2]; /* raw and normalized, as are the two above */
} added_reading;

static q8_status read_flags(const q8_value *item, q8_added_token *token, q8_error *err)
{
    bool is_special = false;
    Q8_TRY(q8_part_flag(item, "special", &is_special, err));
    token->is_normalized = !is_special;
    Q8_TRY(q8_part_flag(item, "normalized", &token->is_normalized, err));
    Q8_TRY(q8_part_flag(item, "single_word", &token->is_single_word, err));
    Q8_TRY(q8_part_flag(item, "lstrip", &token->strips_left, err));
    return q8_part_flag(item, "rstrip", &token->strips_right, err);
}

/* Like the reference, it ignores the stated id: new tokens are numbered after the vocabulary. */
static q8_status read_token(added_reading *self, size_t index, size_t *spent_ns, q8_error *err)
{
    (void)spent_ns;
    q8_tokenizer *tokenizer = self->loading->tokenizer;
    const q8_value *item = &self->list.items[index];
    q8_added_token token = {0};
    Q8_TRY(q8_part_kept_text(self->loading, item, "content", &token.content, err));
    Q8_TRY(read_flags(item, &token, err));
    const q8_bytes content = q8_text_bytes(token.content);
    if (content.size == 0)
        return Q8_OK;
    const int32_t earlier = q8_vocabulary_get(&self->contents, content);
    if (earlier != Q8_NO_ID) {
        token.id = tokenizer->added[earlier].id;
        tokenizer->added[earlier] = token;
        return Q8_OK;
    }
    token.id = q8_vocabulary_get(&tokenizer->vocabulary, content);
    if (token.id == Q8_NO_ID)
        token.id = (int32_t)(tokenizer->piece_count + self->new_count++);
    tokenizer->id_limit = q8_max(tokenizer->id_limit, (size_t)token.id + 1);
    tokenizer->added[tokenizer->added_count] = token;
    return q8_vocabulary_put(&self->contents, content, (int32_t)tokenizer->added_count++, err);
}

static q8_status normalize(added_reading *self, q8_bytes *text, size_t *spent_ns, q8_error *err)
{
    q8_pipeline *pipeline = self->normalizer;
    const q8_units *units = q8_pipeline_output(pipeline);
    Q8_TRY(q8_pipeline_start(pipeline, (q8_bytes){0}, *text, err));
    while (!pipeline->is_done) {
        Q8_TRY(q8_pipeline_advance(pipeline, spent_ns, err));
        if (units->count > Q8_LONGEST_PIECE + 1)
            return q8_fail(err, Q8_EFORMAT, "one has more than %d characters once normalized",
                           Q8_LONGEST_PIECE);
    }
    uint8_t *bytes = q8_alloc(self->loading->passes->arena, 4 * units->count, err);
    Q8_TRY_ALLOC(bytes, err);
    *text = (q8_bytes){bytes, 0};
    for (size_t i = 0; !q8_is_boundary(units->items[i].code); i++)
        text->size += (size_t)u8_uctomb(bytes + text->size, units->items[i].code, 4);
    return Q8_OK;
}

static q8_status make_pattern(added_reading *self, size_t index, size_t *spent_ns, q8_error *err)
{
    const q8_added_token *token = &self->loading->tokenizer->added[index];
    self->patterns[index] = q8_text_bytes(token->content);
    if (token->is_normalized)
        Q8_TRY(normalize(self, &self->patterns[index], spent_ns, err));
    self->pattern_counts[token->is_normalized]++;
    self->pattern_bytes[token->is_normalized] += self->patterns[index].size;
    return Q8_OK;
}

/* Of tokens that are the same once normalized, the first is found. */
static q8_status add_pattern(added_reading *self, size_t index, size_t *spent_ns, q8_error *err)
{
    (void)spent_ns;
    const q8_added_token *token = &self->loading->tokenizer->added[index];
    token_set *set = self->sets[token->is_normalized];
    if (q8_vocabulary_get(&set->patterns, self->patterns[index]) != Q8_NO_ID)
        return Q8_OK;
    set->strips_left |= token->strips_left;
    return q8_vocabulary_put(&set->patterns, self->patterns[index], (int32_t)index, err);
}

typedef q8_status token_fn(added_reading *self, size_t index, size_t *spent_ns, q8_error *err);

typedef struct {
    added_reading *reading;
    token_fn *visit;
    size_t done, count;
} token_loop;

static q8_status visit_some(void *context, bool *is_done, q8_error *err)
{
    token_loop *loop = context;
    for (size_t ns = 0; ns < Q8_TILE_NS / 2 && loop->done < loop->count; ns += TOKEN_NS)
        Q8_TRY_IN(loop->visit(loop->reading, loop->done++, &ns, err), err,
                  "the tokenizer's added_tokens");
    *is_done = loop->done == loop->count;
    return Q8_OK;
}

/* Visits `count` positions, in increments, and goes on with the stage `then`. */
static q8_status visit_all(added_reading *self, token_fn *visit, size_t count, q8_stage_fn *then,
                           q8_error *err)
{
    q8_passes *passes = self->loading->passes;
    token_loop *loop =
        q8_copy(passes->arena, &(token_loop){self, visit, 0, count}, sizeof *loop, err);
    Q8_TRY_ALLOC(loop, err);
    const size_t increments = 1 + count * TOKEN_NS / (Q8_TILE_NS / 2);
    Q8_TRY(q8_run_increments(passes, (q8_incremental){visit_some, NULL, loop, increments}, err));
    return q8_passes_then(passes, then, self, err);
}

static q8_filter filter_of(const token_set *set)
{
    if (!set)
        return (q8_filter){0};
    return (q8_filter){.apply = find_tokens,
                       .settings = set,
                       .lookahead = set->patterns.longest,
                       .state_bytes = sizeof(search_state),
                       .holds_back = true};
}

static q8_status make_filters(void *context, q8_error *err)
{
    (void)err;
    added_reading *self = context;
    self->loading->raw_added = filter_of(self->sets[false]);
    self->loading->normalized_added = filter_of(self->sets[true]);
    return Q8_OK;
}

static q8_status fill_sets(void *context, q8_error *err)
{
    added_reading *self = context;
    return visit_all(self, add_pattern, self->loading->tokenizer->added_count, make_filters, err);
}

static q8_status start_sets(void *context, q8_error *err)
{
    added_reading *self = context;
    q8_loading *loading = self->loading;
    for (size_t i = 0; i < Q8_LENGTH(self->sets); i++) {
        if (!self->pattern_counts[i])
            continue;
        token_set *set = self->sets[i] = q8_alloc_zeroed(loading->arena, 1, sizeof *set, err);
        Q8_TRY_ALLOC(set, err);
        set->tokens = loading->tokenizer->added;
        Q8_TRY(q8_vocabulary_start(loading->passes, loading->arena, self->pattern_counts[i],
                                   self->pattern_bytes[i], &set->patterns, err));
    }
    return q8_passes_then(loading->passes, fill_sets, self, err);
}

static int compare_ids(const void *a, const void *b)
{
    return ((const q8_added_token *)a)->id - ((const q8_added_token *)b)->id;
}

static q8_status make_patterns(void *context, q8_error *err)
{
    added_reading *self = context;
    q8_loading *loading = self->loading;
    q8_tokenizer *tokenizer = loading->tokenizer;
    q8_arena *arena = loading->passes->arena;
    qsort(tokenizer->added, tokenizer->added_count, sizeof *tokenizer->added, compare_ids);
    self->patterns = q8_alloc(arena, tokenizer->added_count * sizeof *self->patterns, err);
    Q8_TRY_ALLOC(self->patterns, err);
    Q8_TRY(q8_pipeline_new(arena, loading->filters, loading->normalizer_count, &self->normalizer,
                           err));
    return visit_all(self, make_pattern, tokenizer->added_count, start_sets, err);
}

static q8_status read_tokens(void *context, q8_error *err)
{
    added_reading *self = context;
    return visit_all(self, read_token, self->list.count, make_patterns, err);
}

q8_status q8_load_added_tokens(q8_loading *loading, q8_error *err)
{
    q8_passes *passes = loading->passes;
    added_reading *self = q8_alloc_zeroed(passes->arena, 1, sizeof *self, err);
    Q8_TRY_ALLOC(self, err);
    self->loading = loading;
    const q8_value *list = q8_part_member(&loading->root, "added_tokens");
    if (list)
        Q8_TRY_IN(q8_value_list(passes->arena, list, MAX_ADDED_TOKENS, &self->list, err), err,
                  "the tokenizer's added_tokens");
    const size_t count = self->list.count;
    loading->tokenizer->added = q8_alloc(loading->arena, count * sizeof(q8_added_token), err);
    Q8_TRY_ALLOC(loading->tokenizer->added, err);
    const size_t most_bytes = q8_min(count * Q8_LONGEST_PIECE, loading->file.rest.size);
    Q8_TRY(q8_vocabulary_start(passes, passes->arena, count, most_bytes, &self->contents, err));
    return q8_passes_then(passes, read_tokens, self, err);
}
