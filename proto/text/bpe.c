/* Byte-pair encoding: neighbours in a word are merged, the pair of the lowest rank first. */
#include <unistr.h>

#include "proto/text/parts.h"

enum {
    BYTE_LEVEL_CODES = 0x144,
    JOINT_BITS = 1 << 17,
    STEPS_AT_ONCE = 512,
};

typedef struct {
    int32_t left, right, merged;
    uint32_t rank; /* from 1; 0 in an empty slot */
} merge_rule;

typedef struct {
    q8_tokenizer *tokenizer;
    merge_rule *rules; /* a hash table */
    size_t slot_count;
    bool fuses_unknown;
    int32_t character_ids[BYTE_LEVEL_CODES];
    uint8_t joints[JOINT_BITS / 8]; /* set for two characters if a merge may join them */
} bpe;

static size_t joint_of(uint32_t left, uint32_t right)
{
    return ((size_t)left * BYTE_LEVEL_CODES + right) % JOINT_BITS;
}

/* The slot that has the pair, or else the empty one that it would take, or else NULL. */
static merge_rule *find_slot(const bpe *model, int32_t left, int32_t right)
{
    const uint64_t hash = q8_hash_more(q8_hash_more(0, (uint32_t)left), (uint32_t)right);
    size_t index = q8_first_slot(hash, model->slot_count);
    for (int probe = 0; probe < Q8_MAX_PROBES; probe++) {
        merge_rule *rule = &model->rules[index];
        if (!rule->rank || (rule->left == left && rule->right == right))
            return rule;
        index = q8_next_slot(index, model->slot_count);
    }
    return NULL;
}

static int32_t look_up_character(const bpe *model, uint32_t code)
{
    uint8_t bytes[4];
    const q8_bytes piece = {bytes, (size_t)u8_uctomb(bytes, code, sizeof bytes)};
    return code ? q8_vocabulary_get(&model->tokenizer->vocabulary, piece) : Q8_NO_ID;
}

/* Symbol i starts at character i of `held`, and ends where the next begins. */
typedef struct {
    int32_t id;
    uint32_t previous, next;
    /* The rule for this and the next symbol. The rank is 0 if there is none. */
    uint32_t rank;
    int32_t merged;
} symbol;

typedef struct {
    size_t heap_count;
    size_t written; /* the first symbol that is not a token yet */
    bool ends_unknown;
} word_state;

/* The heap holds a rank above a position, so that the least is the leftmost of the best pairs. */
static void push_pair(q8_filter_run *run, uint64_t pair)
{
    word_state *state = run->state;
    q8_filter_array *array = &run->arrays[1];
    if (!q8_workspace_reserve(run->out.workspace, &array->items, &array->capacity,
                              state->heap_count + 1, sizeof pair))
        return;
    uint64_t *heap = array->items;
    size_t at = state->heap_count++;
    for (; at > 0 && heap[(at - 1) / 2] > pair; at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = pair;
}

static uint64_t pop_pair(q8_filter_run *run)
{
    word_state *state = run->state;
    uint64_t *heap = run->arrays[1].items;
    const uint64_t least = heap[0];
    const size_t count = --state->heap_count;
    size_t at = 0;
    for (size_t child = 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && heap[child + 1] < heap[child];
        if (heap[child] >= heap[count])
            break;
        heap[at] = heap[child];
    }
    heap[at] = heap[count];
    return least;
}

/* Finds the rule for a symbol and the one that now follows it. */
static void consider(q8_filter_run *run, uint32_t position)
{
    symbol *symbols = run->arrays[0].items;
    symbol *left = &symbols[position];
    const merge_rule *rule = left->next < run->held.count
                                 ? find_slot(run->settings, left->id, symbols[left->next].id)
                                 : NULL;
    left->rank = rule ? rule->rank : 0;
    if (!left->rank)
        return;
    left->merged = rule->merged;
    push_pair(run, (uint64_t)left->rank << 32 | position);
}

/* A character without a piece is the unknown token, or is left out if there is none. */
static void add_character(q8_filter_run *run, q8_unit unit, int32_t id)
{
    const bpe *model = run->settings;
    word_state *state = run->state;
    const uint32_t position = (uint32_t)run->held.count;
    if (id == Q8_NO_ID && state->ends_unknown && model->fuses_unknown) {
        run->held.items[position - 1].stop = unit.stop;
        return;
    }
    const bool is_unknown = id == Q8_NO_ID;
    if (is_unknown)
        id = model->tokenizer->unknown_id;
    q8_filter_array *array = &run->arrays[0];
    if (id == Q8_NO_ID || !q8_units_reserve(&run->held, 1) ||
        !q8_workspace_reserve(run->out.workspace, &array->items, &array->capacity, position + 1,
                              sizeof(symbol)))
        return;
    state->ends_unknown = is_unknown;
    q8_units_push(&run->held, unit);
    ((symbol *)array->items)[position] = (symbol){id, position - 1, position + 1, 0, 0};
    if (position)
        consider(run, position - 1);
}

/* A pair that has changed since it was pushed has another rank by now, and is passed over. */
static void merge_best(q8_filter_run *run)
{
    symbol *symbols = run->arrays[0].items;
    const uint64_t pair = pop_pair(run);
    const uint32_t position = (uint32_t)pair;
    symbol *left = &symbols[position];
    if (left->rank != pair >> 32)
        return;
    symbol *right = &symbols[left->next];
    right->rank = 0;
    left->id = left->merged;
    left->next = right->next;
    if (left->next < run->held.count)
        symbols[left->next].previous = position;
    consider(run, position);
    if (position)
        consider(run, left->previous);
}

/* Turns the held characters into tokens. False if that takes more than the steps that are left. */
static bool finish_symbols(q8_filter_run *run, size_t *steps)
{
    word_state *state = run->state;
    const symbol *symbols = run->arrays[0].items;
    for (; state->heap_count && *steps; --*steps)
        merge_best(run);
    for (; state->written < run->held.count && *steps; --*steps) {
        const size_t first = state->written;
        state->written = symbols[first].next;
        q8_units_push(&run->out, q8_token_of(symbols[first].id, run->held.items + first,
                                             state->written - first));
    }
    if (state->written < run->held.count)
        return false;
    q8_units_clear(&run->held);
    *state = (word_state){0};
    return true;
}

/* True if no merge can join a known character to those held, which are then as good as a word. */
static bool starts_afresh(const q8_filter_run *run, uint32_t code)
{
    const bpe *model = run->settings;
    const word_state *state = run->state;
    if (run->held.count == 0 || state->ends_unknown)
        return false;
    const size_t joint = joint_of(run->held.items[run->held.count - 1].code, code);
    return !(model->joints[joint / 8] >> joint % 8 & 1);
}

static size_t split_words(q8_filter_run *run, const q8_unit *in, size_t count)
{
    const bpe *model = run->settings;
    size_t steps = STEPS_AT_ONCE;
    for (size_t i = 0; i < count; i++) {
        const uint32_t code = in[i].code;
        if (q8_is_boundary(code)) {
            if (!finish_symbols(run, &steps))
                return i;
            if (code != Q8_BREAK)
                q8_units_push(&run->out, in[i]);
            continue;
        }
        const int32_t id =
            code < BYTE_LEVEL_CODES ? model->character_ids[code] : look_up_character(model, code);
        if (id != Q8_NO_ID && starts_afresh(run, code) && !finish_symbols(run, &steps))
            return i;
        add_character(run, in[i], id);
    }
    return count;
}

static q8_status find_merged_piece(const bpe *model, q8_bytes piece, int32_t *id, q8_error *err)
{
    *id = q8_vocabulary_get(&model->tokenizer->vocabulary, piece);
    if (*id == Q8_NO_ID)
        return q8_fail(err, Q8_EMALFORMED,
                       "a merge needs '%.*s', which the tokenizer's vocabulary lacks",
                       (int)piece.size, (const char *)piece.data);
    return Q8_OK;
}

/* Old files write a merge as one string, with a space between its pieces. */
static bool split_merge(q8_bytes *left, q8_bytes *right)
{
    const char *text = left->data;
    const char *space = memchr(text, ' ', left->size);
    if (!space)
        return false;
    *right = (q8_bytes){space + 1, left->size - (size_t)(space + 1 - text)};
    left->size = (size_t)(space - text);
    return !memchr(right->data, ' ', right->size);
}

static q8_status take_merge(void *context, const q8_list_item *item, q8_error *err)
{
    bpe *model = context;
    q8_bytes left = item->text;
    q8_bytes right = item->second;
    if (!right.data && q8_starts_with(left.data, left.size, "#version"))
        return Q8_OK;
    if (item->number.text || (!right.data && !split_merge(&left, &right)))
        return q8_fail(err, Q8_EMALFORMED, "merge %zu of the tokenizer is not two pieces",
                       item->index);
    char joined[2 * Q8_LONGEST_ITEM_TEXT];
    memcpy(joined, left.data, left.size);
    memcpy(joined + left.size, right.data, right.size);
    merge_rule rule = {.rank = (uint32_t)item->index + 1};
    Q8_TRY(find_merged_piece(model, left, &rule.left, err));
    Q8_TRY(find_merged_piece(model, right, &rule.right, err));
    Q8_TRY(find_merged_piece(model, (q8_bytes){joined, left.size + right.size}, &rule.merged, err));
    merge_rule *slot = find_slot(model, rule.left, rule.right);
    if (!slot)
        return q8_fail(err, Q8_EFORMAT, "too many of the tokenizer's merges share a hash");
    *slot = rule;
    ucs4_t last = 0;
    ucs4_t first = 0;
    u8_prev(&last, (const uint8_t *)left.data + left.size, left.data);
    if (right.size)
        u8_mbtouc(&first, right.data, right.size);
    const size_t joint = joint_of(last, first);
    model->joints[joint / 8] |= (uint8_t)(1 << joint % 8);
    return Q8_OK;
}

static q8_status find_characters(void *context, q8_error *err)
{
    (void)err;
    bpe *model = context;
    for (uint32_t code = 0; code < BYTE_LEVEL_CODES; code++)
        model->character_ids[code] = look_up_character(model, code);
    return Q8_OK;
}

static q8_status find_unknown_token(void *context, q8_error *err)
{
    q8_loading *loading = context;
    const char *unknown = "";
    Q8_TRY(q8_part_text(q8_part_member(&loading->root, "model"), "unk_token", &unknown, err));
    return *unknown ? q8_set_unknown_token(loading->tokenizer, unknown, err) : Q8_OK;
}

q8_status q8_load_bpe(q8_loading *loading, const q8_value *part, q8_error *err)
{
    static const char *const unsupported[] = {"dropout",
                                              "continuing_subword_prefix",
                                              "end_of_word_suffix",
                                              "byte_fallback",
                                              "ignore_merges",
                                              NULL};
    Q8_TRY(q8_part_refuse_options(part, unsupported, err));
    const q8_long_list *merges = &loading->file.merges;
    if (!merges->start || *merges->start != '[')
        return q8_fail(err, Q8_EMALFORMED, "'merges' must be a list");
    bpe *model = q8_alloc(loading->arena, sizeof *model, err);
    Q8_TRY_ALLOC(model, err);
    *model = (bpe){.tokenizer = loading->tokenizer, .slot_count = q8_slots_for(merges->most_items)};
    Q8_TRY(q8_part_flag(part, "fuse_unk", &model->fuses_unknown, err));
    const q8_filter filter = {.apply = split_words,
                              .settings = model,
                              .state_bytes = sizeof(word_state),
                              .extra_ns = 100};
    Q8_TRY(q8_add_filter(loading, filter, 0, err));

    q8_passes *passes = loading->passes;
    void *rules = NULL;
    Q8_TRY(
        q8_table_new(passes, loading->arena, model->slot_count * sizeof(merge_rule), &rules, err));
    model->rules = rules;
    Q8_TRY(q8_read_numbered_vocabulary(loading, err));
    Q8_TRY(q8_read_long_list(passes, merges, take_merge, model, err));
    Q8_TRY(q8_passes_then(passes, find_characters, model, err));
    return q8_passes_then(passes, find_unknown_token, loading, err);
}
