#include "proto/text/vocabulary.h"

#include <unistr.h>

static q8_status clear_bytes(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch, (void)err;
    memset((char *)context + begin, 0, end - begin);
    return Q8_OK;
}

q8_status q8_table_new(q8_passes *passes, q8_arena *arena, size_t bytes, void **out, q8_error *err)
{
    *out = q8_alloc(arena, bytes, err);
    Q8_TRY_ALLOC(*out, err);
    const q8_pass pass = {.run = clear_bytes, .context = *out, .tiles = bytes, .cost_ns = bytes};
    return q8_passes_add(passes, &pass, err);
}

q8_status q8_vocabulary_start(q8_passes *passes, q8_arena *arena, size_t count, size_t bytes,
                              q8_vocabulary *vocabulary, q8_error *err)
{
    const size_t text_bytes = q8_size_add(bytes, count + 1);
    if (text_bytes > UINT32_MAX)
        return q8_fail(err, Q8_ETOOLARGE, "a vocabulary must be smaller than 4 GiB");
    vocabulary->texts = q8_alloc(arena, text_bytes, err);
    Q8_TRY_ALLOC(vocabulary->texts, err);
    vocabulary->text_bytes = 1;
    vocabulary->slot_count = q8_slots_for(count);
    void *slots = NULL;
    Q8_TRY(q8_table_new(passes, arena, vocabulary->slot_count * sizeof *vocabulary->slots, &slots,
                        err));
    vocabulary->slots = slots;
    return Q8_OK;
}

/* Reads one character of valid UTF-8. */
static inline uint32_t next_code(const char **text)
{
    ucs4_t code = (uint8_t) * *text;
    *text += code < 0x80 ? 1 : u8_mbtouc_unsafe(&code, (const uint8_t *)*text, 4);
    return code;
}

typedef struct {
    uint64_t hash;
    size_t length;
    uint32_t initial;
} summary;

static summary summarize(const char *text, size_t size)
{
    summary out = {0};
    for (const char *end = text + size; text < end; out.length++) {
        const uint32_t code = next_code(&text);
        out.hash = q8_hash_more(out.hash, code);
        if (out.length == 0)
            out.initial = code;
    }
    return out;
}

/* The slot that has the piece, or else the empty one that it would take, or else NULL. */
static q8_vocabulary_slot *find_text(const q8_vocabulary *vocabulary, q8_bytes piece, uint64_t hash)
{
    size_t index = q8_first_slot(hash, vocabulary->slot_count);
    for (int probe = 0; probe < Q8_MAX_PROBES; probe++) {
        q8_vocabulary_slot *slot = &vocabulary->slots[index];
        const char *text = vocabulary->texts + slot->text;
        if (!slot->text || (slot->check == (uint32_t)hash &&
                            strncmp(text, piece.data, piece.size) == 0 && !text[piece.size]))
            return slot;
        index = q8_next_slot(index, vocabulary->slot_count);
    }
    return NULL;
}

q8_status q8_vocabulary_put(q8_vocabulary *vocabulary, q8_bytes piece, int32_t id, q8_error *err)
{
    const summary text = summarize(piece.data, piece.size);
    q8_vocabulary_slot *slot = find_text(vocabulary, piece, text.hash);
    if (!slot)
        return q8_fail(err, Q8_EFORMAT, "too many of the tokenizer's pieces share a hash");
    slot->id = id;
    if (slot->text)
        return Q8_OK;
    slot->check = (uint32_t)text.hash;
    slot->text = (uint32_t)vocabulary->text_bytes;
    memcpy(vocabulary->texts + slot->text, piece.data, piece.size);
    vocabulary->texts[slot->text + piece.size] = '\0';
    vocabulary->text_bytes += piece.size + 1;
    vocabulary->count++;
    vocabulary->longest = q8_max(vocabulary->longest, text.length);
    uint8_t *reach = &vocabulary->longest_by_initial[text.initial % Q8_INITIALS];
    *reach = (uint8_t)q8_max(*reach, q8_min(text.length, Q8_LONGEST_PIECE));
    return Q8_OK;
}

int32_t q8_vocabulary_get(const q8_vocabulary *vocabulary, q8_bytes piece)
{
    const q8_vocabulary_slot *slot =
        find_text(vocabulary, piece, summarize(piece.data, piece.size).hash);
    return slot && slot->text ? slot->id : Q8_NO_ID;
}

static bool is_spelled(const char *text, const char *prefix, const q8_unit *units, size_t count)
{
    while (*prefix)
        if (*text++ != *prefix++)
            return false;
    for (size_t i = 0; i < count; i++)
        if (!*text || next_code(&text) != units[i].code)
            return false;
    return !*text;
}

static inline int32_t find_units(const q8_vocabulary *vocabulary, const char *prefix,
                                 const q8_unit *units, size_t count, uint64_t hash)
{
    size_t index = q8_first_slot(hash, vocabulary->slot_count);
    for (int probe = 0; probe < Q8_MAX_PROBES && vocabulary->slots[index].text; probe++) {
        const q8_vocabulary_slot *slot = &vocabulary->slots[index];
        if (slot->check == (uint32_t)hash &&
            is_spelled(vocabulary->texts + slot->text, prefix, units, count))
            return slot->id;
        index = q8_next_slot(index, vocabulary->slot_count);
    }
    return Q8_NO_ID;
}

/* Hashes the first one, two and more units, as far as a piece could reach, and says how far. */
static size_t hash_beginnings(const q8_vocabulary *vocabulary, const char *prefix,
                              const q8_unit *units, uint64_t hashes[Q8_LONGEST_PIECE])
{
    const summary start = *prefix ? summarize(prefix, strlen(prefix)) : (summary){0};
    const size_t reach = q8_vocabulary_reach(vocabulary, *prefix ? start.initial : units->code);
    uint64_t hash = start.hash;
    size_t count = 0;
    for (; start.length + count < reach && !q8_is_boundary(units[count].code); count++) {
        hashes[count] = hash = q8_hash_more(hash, units[count].code);
        __builtin_prefetch(&vocabulary->slots[q8_first_slot(hash, vocabulary->slot_count)]);
    }
    return count;
}

q8_match q8_vocabulary_longest(const q8_vocabulary *vocabulary, const char *prefix,
                               const q8_unit *units)
{
    uint64_t hashes[Q8_LONGEST_PIECE];
    for (size_t length = hash_beginnings(vocabulary, prefix, units, hashes); length; length--) {
        const int32_t id = find_units(vocabulary, prefix, units, length, hashes[length - 1]);
        if (id != Q8_NO_ID)
            return (q8_match){id, (uint32_t)length};
    }
    return (q8_match){Q8_NO_ID, 0};
}

size_t q8_vocabulary_matches(const q8_vocabulary *vocabulary, const q8_unit *units,
                             q8_match matches[Q8_LONGEST_PIECE])
{
    uint64_t hashes[Q8_LONGEST_PIECE];
    const size_t reach = hash_beginnings(vocabulary, "", units, hashes);
    size_t count = 0;
    for (size_t length = 1; length <= reach; length++) {
        const int32_t id = find_units(vocabulary, "", units, length, hashes[length - 1]);
        if (id != Q8_NO_ID)
            matches[count++] = (q8_match){id, (uint32_t)length};
    }
    return count;
}
