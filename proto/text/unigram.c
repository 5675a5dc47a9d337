/* Unigram: the pieces whose scores have the highest sum, by Viterbi's algorithm. */
#include <math.h>

#include "proto/text/parts.h"

enum { UNKNOWN_PENALTY = 10 };

typedef struct {
    q8_tokenizer *tokenizer;
    double *scores; /* by id */
    double lowest_score;
} unigram;

/* The best way found to a place in the word, by its last piece. */
typedef struct {
    double score;
    q8_match piece;
} lattice_node;

/* `held` has the characters since the last tokens. Node i is the place after i of them. */
typedef struct {
    size_t reach; /* the last node that is in use */
    double score; /* of node 0: rounding depends on it, and so do ties */
} lattice_state;

static void offer(lattice_node *from, q8_match piece, double score)
{
    lattice_node *to = from + piece.length;
    if (!to->piece.length || from->score + score > to->score)
        *to = (lattice_node){from->score + score, piece};
}

/* Offers every piece that starts at `in`. False after a failure. */
static bool extend(q8_filter_run *run, const q8_unit *in)
{
    const unigram *model = run->settings;
    lattice_state *state = run->state;
    q8_match matches[Q8_LONGEST_PIECE];
    const size_t count = q8_vocabulary_matches(&model->tokenizer->vocabulary, in, matches);
    const size_t here = run->held.count;
    const size_t reach = here + (count ? matches[count - 1].length : 1);
    q8_filter_array *array = &run->arrays[0];
    if (!q8_units_reserve(&run->held, 1) ||
        !q8_workspace_reserve(run->out.workspace, &array->items, &array->capacity, reach + 1,
                              sizeof(lattice_node)))
        return false;
    lattice_node *nodes = array->items;
    nodes[0].score = state->score;
    while (state->reach < reach)
        nodes[++state->reach] = (lattice_node){0};
    for (size_t i = 0; i < count; i++)
        offer(nodes + here, matches[i], model->scores[matches[i].id]);
    if (count == 0 || matches[0].length > 1)
        offer(nodes + here, (q8_match){model->tokenizer->unknown_id, 1},
              model->lowest_score - UNKNOWN_PENALTY);
    q8_units_push(&run->held, *in);
    return true;
}

/* Writes the best way through the held characters. Unknown pieces in a row are one token. */
static void push_best(q8_filter_run *run)
{
    const unigram *model = run->settings;
    const int32_t unknown = model->tokenizer->unknown_id;
    const lattice_node *nodes = run->arrays[0].items;
    q8_units *out = &run->out;
    size_t left = out->count;
    for (size_t end = run->held.count, start; end > 0; end = start) {
        const int32_t id = nodes[end].piece.id;
        start = end - nodes[end].piece.length;
        while (id == unknown && start > 0 && nodes[start].piece.id == unknown)
            start -= nodes[start].piece.length;
        q8_units_push(out, q8_token_of(id, run->held.items + start, end - start));
    }
    for (size_t right = out->count; left + 1 < right; left++, right--) {
        const q8_unit token = out->items[left];
        out->items[left] = out->items[right - 1];
        out->items[right - 1] = token;
    }
    q8_units_clear(&run->held);
}

static size_t split_words(q8_filter_run *run, const q8_unit *in, size_t count)
{
    const unigram *model = run->settings;
    lattice_state *state = run->state;
    for (size_t i = 0; i < count; i++) {
        if (q8_is_boundary(in[i].code)) {
            push_best(run);
            *state = (lattice_state){0};
            if (in[i].code != Q8_BREAK)
                q8_units_push(&run->out, in[i]);
            continue;
        }
        if (!extend(run, in + i))
            break;
        /* Every way passes a place that no piece spans, so text without spaces need not pile up. */
        const lattice_node *last = (lattice_node *)run->arrays[0].items + run->held.count;
        if (state->reach == run->held.count && last->piece.id != model->tokenizer->unknown_id) {
            *state = (lattice_state){.score = last->score};
            push_best(run);
        }
    }
    return count;
}

/*
 * The reference divides the digits, as a double, by a power of ten. That can miss the nearest
 * double by one place, which decides between equally good splits, so it is done the same way here.
 */
static q8_status read_score(const q8_decimal *number, double *score, q8_error *err)
{
    uint64_t digits = 0;
    int64_t exponent = number->exponent + (int64_t)number->whole_digits;
    for (size_t i = 0; i < number->whole_digits + number->fraction_digits; i++, exponent--) {
        const char *digit = i < number->whole_digits
                                ? number->whole + i
                                : number->fraction + (i - number->whole_digits);
        const unsigned value = (unsigned)(*digit - '0');
        if (digits > (UINT64_MAX - value) / 10)
            break;
        digits = digits * 10 + value;
    }
    if (exponent < -Q8_MAX_POWER_OF_TEN || exponent > Q8_MAX_POWER_OF_TEN)
        return q8_fail(err, Q8_EFORMAT, "a score of the tokenizer is too large or too small");
    const double size = exponent < 0 ? (double)digits / q8_power_of_ten((int)-exponent)
                                     : (double)digits * q8_power_of_ten((int)exponent);
    *score = number->is_negative ? -size : size;
    return Q8_OK;
}

static q8_status take_piece(void *context, const q8_list_item *item, q8_error *err)
{
    unigram *model = context;
    q8_tokenizer *tokenizer = model->tokenizer;
    if (!item->number.text)
        return q8_fail(err, Q8_EMALFORMED, "piece %zu of the tokenizer has no score", item->index);
    double *score = &model->scores[item->index];
    Q8_TRY(read_score(&item->number, score, err));
    if (*score < model->lowest_score)
        model->lowest_score = *score;
    tokenizer->piece_count = item->index + 1;
    tokenizer->id_limit = q8_max(tokenizer->id_limit, tokenizer->piece_count);
    return q8_vocabulary_put(&tokenizer->vocabulary, item->text, (int32_t)item->index, err);
}

static q8_status check_vocabulary(void *context, q8_error *err)
{
    q8_loading *loading = context;
    const q8_tokenizer *tokenizer = loading->tokenizer;
    if ((size_t)tokenizer->unknown_id >= tokenizer->piece_count)
        return q8_fail(err, Q8_EMALFORMED, "the tokenizer's vocabulary lacks its unk_id %d",
                       tokenizer->unknown_id);
    loading->filters[loading->filter_count - 1].lookahead = tokenizer->vocabulary.longest;
    return q8_check_piece_lengths(&tokenizer->vocabulary, err);
}

q8_status q8_load_unigram(q8_loading *loading, const q8_value *part, q8_error *err)
{
    Q8_TRY(q8_part_refuse_options(part, (const char *[]){"byte_fallback", NULL}, err));
    Q8_TRY(q8_part_number(q8_part_member(part, "unk_id"), "unk_id", Q8_MAX_ID,
                          &loading->tokenizer->unknown_id, err));
    unigram *model = q8_alloc(loading->arena, sizeof *model, err);
    Q8_TRY_ALLOC(model, err);
    *model = (unigram){.tokenizer = loading->tokenizer, .lowest_score = INFINITY};
    model->scores = q8_alloc(loading->arena, loading->file.vocab.most_items * sizeof(double), err);
    Q8_TRY_ALLOC(model->scores, err);
    const q8_filter filter = {.apply = split_words,
                              .settings = model,
                              .state_bytes = sizeof(lattice_state),
                              .extra_ns = 150};
    Q8_TRY(q8_add_filter(loading, filter, 0, err));
    Q8_TRY(q8_read_vocabulary(loading, '[', take_piece, model, err));
    return q8_passes_then(loading->passes, check_vocabulary, loading, err);
}
