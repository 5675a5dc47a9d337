/* Running texts through a tokenizer's filters, cutting them, and adding the special tokens. */
#include "proto/base/slicing.h"
#include "proto/text/parts.h"

enum { INCREMENT_NS = Q8_TILE_NS / 2, TEXT_NS = 200, TOKEN_NS = 4, EXPECTED_TOKEN_NS = 200 };

/* The first or the second text of a pair, as far as it has been read. */
typedef struct {
    q8_pipeline *pipeline;
    q8_units kept; /* at least those that may survive the cut */
    size_t count;  /* of all its tokens so far */
} text_reading;

typedef struct {
    q8_arena *arena;
    const q8_tokenizer *tokenizer;
    const q8_text *texts;
    size_t count;
    q8_tokenize_options options;
    q8_tokens *out;
    size_t capacity; /* in tokens */

    size_t index; /* of the text under way */
    bool has_begun, is_pair;
    size_t budget; /* the most tokens that it may keep, besides the special ones */
    text_reading sides[2];
} tokenizing;

static bool is_pair(const q8_text *text)
{
    return text->second.data != NULL;
}

static size_t special_count(const tokenizing *self, const q8_text *text)
{
    if (self->options.omits_specials)
        return 0;
    return is_pair(text) ? self->tokenizer->pair.count - 2 : self->tokenizer->single.count - 1;
}

static q8_status start_side(tokenizing *self, text_reading *side, q8_bytes prompt, q8_bytes text,
                            q8_error *err)
{
    if (!side->pipeline) {
        const size_t skipped = !self->options.lowercases;
        Q8_TRY(q8_pipeline_new(self->arena, self->tokenizer->filters + skipped,
                               self->tokenizer->filter_count - skipped, &side->pipeline, err));
        side->kept.workspace = &side->pipeline->workspace;
    }
    q8_units_clear(&side->kept);
    side->count = 0;
    return q8_pipeline_start(side->pipeline, prompt, text, err);
}

static q8_status begin_text(tokenizing *self, q8_error *err)
{
    const q8_text *text = &self->texts[self->index];
    const size_t limit = self->options.max_tokens;
    const size_t specials = special_count(self, text);
    if (limit && limit < specials)
        return q8_fail(err, Q8_EINVAL, "a limit of %zu tokens is less than the %zu special ones",
                       limit, specials);
    self->budget = limit ? limit - specials : SIZE_MAX;
    self->is_pair = is_pair(text);
    self->has_begun = true;
    const bool repeats_first = self->index > 0 && text->first.data == text[-1].first.data &&
                               text->first.size == text[-1].first.size;
    if (!repeats_first)
        Q8_TRY(start_side(self, &self->sides[0], self->options.prompt, text->first, err));
    return self->is_pair ? start_side(self, &self->sides[1], (q8_bytes){0}, text->second, err)
                         : Q8_OK;
}

static q8_status advance_side(tokenizing *self, text_reading *side, size_t *spent_ns, q8_error *err)
{
    const q8_tokenize_options *options = &self->options;
    const size_t most = options->max_tokens ? options->max_tokens : SIZE_MAX;
    const uint32_t dropped =
        options->drops_unknown ? Q8_TOKEN | (uint32_t)self->tokenizer->unknown_id : Q8_BREAK;
    Q8_TRY(q8_pipeline_advance(side->pipeline, spent_ns, err));
    q8_units *tokens = q8_pipeline_output(side->pipeline);
    q8_units *kept = &side->kept;
    for (size_t i = tokens->first; i < tokens->ready; i++) {
        if (tokens->items[i].code == dropped)
            continue;
        if (side->count++ < most || options->cuts_left)
            q8_units_push(kept, tokens->items[i]);
        if (kept->count - kept->first > most)
            q8_units_skip(kept, 1);
    }
    q8_units_skip(tokens, tokens->ready - tokens->first);
    if (kept->workspace->error.status == Q8_OK)
        return Q8_OK;
    *err = kept->workspace->error;
    return q8_failure(err);
}

/* The text that must be read further before the cut is certain, or NULL. */
static text_reading *side_to_read(tokenizing *self)
{
    for (size_t i = 0; i <= self->is_pair; i++) {
        text_reading *side = &self->sides[i];
        if (!side->pipeline->is_done && (self->options.cuts_left || side->count <= self->budget))
            return side;
    }
    if (!self->is_pair || self->budget % 2 == 0)
        return NULL;
    /* The odd token goes to the longer text, which is known once the shorter one has ended. */
    text_reading *shorter = &self->sides[self->sides[0].count > self->sides[1].count];
    return shorter->pipeline->is_done ? NULL : shorter;
}

/* The rule that the reference calls LongestFirst. True if anything is cut. */
static bool cut(const tokenizing *self, size_t lengths[2])
{
    lengths[0] = self->sides[0].count;
    lengths[1] = self->is_pair ? self->sides[1].count : 0;
    if (lengths[0] + lengths[1] <= self->budget)
        return false;
    const bool shorter = lengths[0] > lengths[1];
    lengths[shorter] = q8_min(lengths[shorter], self->budget / 2);
    lengths[!shorter] = self->budget - lengths[shorter];
    return true;
}

static q8_status reserve(tokenizing *self, size_t used, size_t capacity, q8_error *err)
{
    q8_tokens *out = self->out;
    int32_t **arrays[] = {&out->ids, &out->types};
    for (size_t i = 0; i < Q8_LENGTH(arrays); i++) {
        *arrays[i] = q8_resize(self->arena, *arrays[i], used * sizeof(int32_t),
                               q8_size_mul(capacity, sizeof(int32_t)), err);
        Q8_TRY_ALLOC(*arrays[i], err);
    }
    if (self->options.wants_spans) {
        out->spans = q8_resize(self->arena, out->spans, used * sizeof(q8_span),
                               q8_size_mul(capacity, sizeof(q8_span)), err);
        Q8_TRY_ALLOC(out->spans, err);
    }
    self->capacity = capacity;
    return Q8_OK;
}

static bool is_inside_character(const q8_pipeline *pipeline, size_t position)
{
    const bool is_in_prompt = position < pipeline->prompt.size;
    const q8_bytes part = is_in_prompt ? pipeline->prompt : pipeline->text;
    const size_t at = is_in_prompt ? position : position - pipeline->prompt.size;
    return at < part.size && (((const uint8_t *)part.data)[at] & 0xC0) == 0x80;
}

/* Takes a character off the span for each space at an end of the token. */
static q8_span trimmed_span(const q8_tokenizer *tokenizer, const q8_pipeline *pipeline,
                            q8_unit token, bool is_first)
{
    q8_span span = {token.start, token.stop};
    if (tokenizer->keeps_first_space && token.leading_spaces == 1 && (is_first || span.start == 0))
        token.leading_spaces = 0;
    while (token.leading_spaces && span.start < span.stop)
        token.leading_spaces -= !is_inside_character(pipeline, ++span.start);
    while (token.trailing_spaces && span.start < span.stop)
        token.trailing_spaces -= !is_inside_character(pipeline, --span.stop);
    return span;
}

static void write_side(const tokenizing *self, q8_template_item item, size_t length, size_t at)
{
    const text_reading *side = &self->sides[item.id];
    const q8_units *kept = &side->kept;
    const size_t first = self->options.cuts_left ? kept->count - length : kept->first;
    const q8_tokens *out = self->out;
    for (size_t i = 0; i < length; i++) {
        const q8_unit token = kept->items[first + i];
        out->ids[at + i] = (int32_t)(token.code & ~Q8_TOKEN);
        out->types[at + i] = item.type;
        if (out->spans)
            out->spans[at + i] = self->tokenizer->trims_spans
                                     ? trimmed_span(self->tokenizer, side->pipeline, token, i == 0)
                                     : (q8_span){token.start, token.stop};
    }
}

static q8_status finish_text(tokenizing *self, size_t *spent_ns, q8_error *err)
{
    q8_tokens *out = self->out;
    size_t lengths[2];
    if (cut(self, lengths) && out->cut_count++ == 0)
        out->first_cut = self->index;
    size_t at = (size_t)out->offsets[self->index];
    const size_t end =
        at + lengths[0] + lengths[1] + special_count(self, &self->texts[self->index]);
    if (end > INT32_MAX)
        return q8_fail(err, Q8_ETOOLARGE, "the texts have more than %d tokens", INT32_MAX);
    if (end > self->capacity)
        Q8_TRY(reserve(self, at, end + at / 2, err));
    *spent_ns += TEXT_NS + (end - at) * TOKEN_NS;

    const q8_template *template = self->is_pair ? &self->tokenizer->pair : &self->tokenizer->single;
    for (size_t i = 0; i < template->count; i++) {
        const q8_template_item item = template->items[i];
        if (!item.name) {
            write_side(self, item, lengths[item.id], at);
            at += lengths[item.id];
        } else if (!self->options.omits_specials) {
            out->ids[at] = item.id;
            out->types[at] = item.type;
            if (out->spans)
                out->spans[at] = (q8_span){Q8_NO_SPAN, Q8_NO_SPAN};
            at++;
        }
    }
    out->offsets[++self->index] = (int32_t)end;
    self->has_begun = false;
    return Q8_OK;
}

static q8_status tokenize_some(void *context, bool *is_done, q8_error *err)
{
    tokenizing *self = context;
    for (size_t spent_ns = 0; spent_ns < INCREMENT_NS && self->index < self->count;) {
        if (!self->has_begun)
            Q8_TRY(begin_text(self, err));
        text_reading *side = side_to_read(self);
        Q8_TRY(side ? advance_side(self, side, &spent_ns, err) : finish_text(self, &spent_ns, err));
    }
    *is_done = self->index == self->count;
    return Q8_OK;
}

/* A little more than most text has, so that the arrays seldom grow. */
static size_t expected_tokens(const tokenizing *self)
{
    enum { BYTES_PER_TOKEN = 3 };
    const size_t limit = self->options.max_tokens ? self->options.max_tokens : SIZE_MAX;
    size_t total = 0;
    for (size_t i = 0; i < self->count; i++) {
        const q8_text *text = &self->texts[i];
        const size_t bytes = self->options.prompt.size + text->first.size + text->second.size;
        total = q8_size_add(total,
                            q8_min(1 + bytes / BYTES_PER_TOKEN + special_count(self, text), limit));
    }
    return total;
}

q8_status q8_tokenize(q8_passes *passes, const q8_tokenizer *tokenizer, const q8_text *texts,
                      size_t count, const q8_tokenize_options *options, q8_tokens *out,
                      q8_error *err)
{
    tokenizing *self = q8_alloc(passes->arena, sizeof *self, err);
    Q8_TRY_ALLOC(self, err);
    *self = (tokenizing){.arena = passes->arena,
                         .tokenizer = tokenizer,
                         .texts = texts,
                         .count = count,
                         .options = *options,
                         .out = out};
    *out = (q8_tokens){.offsets = q8_alloc_zeroed(passes->arena, count + 1, sizeof(int32_t), err)};
    Q8_TRY_ALLOC(out->offsets, err);
    const size_t tokens = expected_tokens(self);
    Q8_TRY(reserve(self, 0, tokens, err));
    const size_t increments = 1 + tokens / (INCREMENT_NS / EXPECTED_TOKEN_NS);
    return q8_run_increments(passes, (q8_incremental){tokenize_some, NULL, self, increments}, err);
}
