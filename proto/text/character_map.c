/* SentencePiece's precompiled normalizer: a trie from characters to their replacements. */
#include <unigbrk.h>
#include <unistr.h>

#include "proto/text/parts.h"

enum {
    MAX_ENCODED_BYTES = 1 << 20, /* three times the size of published maps */
    LONGEST_CLUSTER = 5,         /* in bytes; a longer one is looked up a character at a time */
    ZERO_WIDTH_JOINER = 0x200D,
};

typedef struct {
    const uint8_t *nodes; /* a double array of 32-bit numbers, none of them to be trusted */
    size_t node_count;
    const char *replacements; /* each ends with a NUL */
    size_t replacement_bytes;
} character_map;

static uint32_t node_at(const character_map *map, size_t index)
{
    return index < map->node_count ? (uint32_t)q8_load(map->nodes + 4 * index, 4) : 0;
}

static uint32_t offset_of(uint32_t node)
{
    return node >> 10 << (node & 0x200 ? 8 : 0);
}

/* The replacement of the shortest key that the bytes begin with, as in the reference; or NULL. */
static const char *look_up(const character_map *map, const uint8_t *bytes, size_t size)
{
    size_t index = offset_of(node_at(map, 0));
    for (size_t i = 0; i < size && bytes[i]; i++) {
        index ^= bytes[i];
        const uint32_t node = node_at(map, index);
        if ((node & 0x800000FF) != bytes[i])
            return NULL;
        index ^= offset_of(node);
        if (node & 0x100) {
            const size_t start = node_at(map, index) & 0x7FFFFFFF;
            return start < map->replacement_bytes ? map->replacements + start : NULL;
        }
    }
    return NULL;
}

/* What decides whether the next character belongs to the same grapheme cluster. */
typedef struct {
    uint32_t last;
    uint32_t base; /* the last character before `last` that extends no other */
} cluster_state;

static bool continues_cluster(cluster_state state, uint32_t code)
{
    if (q8_is_boundary(code) || (state.last < 0x80 && code < 0x80))
        return state.last == '\r' && code == '\n';
    if (state.last != ZERO_WIDTH_JOINER)
        return !uc_is_grapheme_break(state.last, code);
    const uint32_t sequence[] = {state.base, ZERO_WIDTH_JOINER, code}; /* it may join two emoji */
    char breaks[Q8_LENGTH(sequence)];
    u32_grapheme_breaks(sequence, Q8_LENGTH(sequence), breaks);
    return !breaks[2];
}

static cluster_state after(cluster_state state, uint32_t code)
{
    const bool extends =
        state.last >= 0x80 && uc_graphemeclusterbreak_property(state.last) == GBP_EXTEND;
    return (cluster_state){code, extends ? state.base : state.last};
}

/* Finds the replacement of the whole cluster at `in`, if it is short, or else of its first unit. */
static const char *find_replacement(const character_map *map, cluster_state state,
                                    const q8_unit *in, size_t *length)
{
    uint8_t bytes[LONGEST_CLUSTER + 4];
    const size_t first_size = (size_t)u8_uctomb(bytes, in->code, 4);
    size_t size = first_size;
    *length = 1;
    if (!continues_cluster(state, in->code)) {
        state = after(state, in->code);
        while (size <= LONGEST_CLUSTER && continues_cluster(state, in[*length].code)) {
            state = after(state, in[*length].code);
            size += (size_t)u8_uctomb(bytes + size, state.last, 4);
            ++*length;
        }
    }
    const char *replacement = look_up(map, bytes, size <= LONGEST_CLUSTER ? size : first_size);
    if (!replacement || size > LONGEST_CLUSTER)
        *length = 1;
    return replacement;
}

typedef struct {
    cluster_state cluster;
    q8_unit last_source;
} mapping;

/*
 * Places are handed out as the reference does it. `held` has those not yet taken, and the last
 * character written is held back, since it also takes those of deleted characters that follow.
 */
static void release_last(q8_filter_run *run)
{
    mapping *state = run->state;
    if (run->out.ready == run->out.count)
        return;
    q8_unit *unit = &run->out.items[run->out.ready++];
    q8_unit place = state->last_source;
    const size_t sources = q8_min(unit->sources, run->held.count - run->held.first);
    if (sources) {
        place = run->held.items[run->held.first];
        state->last_source = run->held.items[run->held.first + sources - 1];
        q8_units_skip(&run->held, sources);
    }
    unit->start = place.start;
    unit->stop = place.stop;
}

static void write_character(q8_filter_run *run, uint32_t code, uint32_t sources)
{
    release_last(run);
    q8_units_push(&run->out, (q8_unit){.code = code, .sources = sources});
}

static void write_replacement(q8_filter_run *run, const char *replacement, size_t sources)
{
    const uint8_t *at = (const uint8_t *)replacement;
    for (ucs4_t code; (at = u8_next(&code, at)); sources -= sources > 0)
        write_character(run, code, sources > 0);
    if (run->out.ready < run->out.count)
        run->out.items[run->out.ready].sources += (uint32_t)sources;
}

static size_t map_characters(q8_filter_run *run, const q8_unit *in, size_t count)
{
    mapping *state = run->state;
    size_t i = 0;
    while (i < count) {
        if (q8_is_boundary(in[i].code)) {
            release_last(run);
            q8_units_push(&run->out, in[i++]);
            run->out.ready = run->out.count;
            q8_units_clear(&run->held);
            *state = (mapping){0};
            continue;
        }
        size_t length = 0;
        const char *replacement = find_replacement(run->settings, state->cluster, in + i, &length);
        for (const size_t end = i + length; i < end; i++) {
            state->cluster = after(state->cluster, in[i].code);
            q8_units_push(&run->held, in[i]);
        }
        if (replacement)
            write_replacement(run, replacement, length);
        else
            write_character(run, in[i - 1].code, 1);
    }
    return i;
}

/* False if the text is not base64. */
static bool decode_base64(const char *text, uint8_t *bytes, size_t *size)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    uint8_t values[256] = {0}; /* one more than each digit's */
    for (size_t i = 0; digits[i]; i++)
        values[(uint8_t)digits[i]] = (uint8_t)(i + 1);
    uint32_t bits = 0;
    size_t count = 0;
    for (int bit_count = 0; values[(uint8_t)*text]; text++) {
        bits = bits << 6 | (values[(uint8_t)*text] - 1U);
        bit_count += 6;
        if (bit_count >= 8) {
            bit_count -= 8;
            bytes[count++] = (uint8_t)(bits >> bit_count);
        }
    }
    *size = count;
    return !text[strspn(text, "=")];
}

static bool are_replacements_sound(const character_map *map)
{
    const char *end = map->replacements + map->replacement_bytes;
    for (const char *at = map->replacements; at < end; at += strlen(at) + 1)
        if (strlen(at) > Q8_LONGEST_PIECE)
            return false;
    return !u8_check((const uint8_t *)map->replacements, map->replacement_bytes);
}

q8_status q8_load_character_map(q8_loading *loading, const q8_value *part, q8_error *err)
{
    const q8_value *encoded = q8_part_member(part, "precompiled_charsmap");
    if (!encoded || encoded->kind != Q8_VALUE_STRING)
        return q8_fail(err, Q8_EMALFORMED, "'precompiled_charsmap' must be a string");
    const size_t length = strnlen(encoded->string, MAX_ENCODED_BYTES + 1);
    if (length > MAX_ENCODED_BYTES)
        return q8_fail(err, Q8_EFORMAT, "'precompiled_charsmap' has more than %d bytes",
                       MAX_ENCODED_BYTES);
    uint8_t *bytes = q8_alloc(loading->arena, length * 3 / 4 + 1, err);
    Q8_TRY_ALLOC(bytes, err);
    size_t size = 0;
    if (!decode_base64(encoded->string, bytes, &size))
        return q8_fail(err, Q8_EMALFORMED, "'precompiled_charsmap' is not base64");
    bytes[size] = '\0';
    if (size < 4 || q8_load(bytes, 4) > size - 4)
        return q8_fail(err, Q8_EMALFORMED, "'precompiled_charsmap' is cut short");
    character_map map = {.nodes = bytes + 4, .node_count = q8_load(bytes, 4) / 4};
    map.replacements = (const char *)map.nodes + 4 * map.node_count;
    map.replacement_bytes = size - 4 - 4 * map.node_count;
    if (!are_replacements_sound(&map))
        return q8_fail(err, Q8_EMALFORMED,
                       "a replacement in 'precompiled_charsmap' is too long or is not UTF-8");
    const q8_filter filter = {.apply = map_characters,
                              .settings = &map,
                              .lookahead = LONGEST_CLUSTER,
                              .state_bytes = sizeof(mapping),
                              .extra_ns = 30,
                              .holds_back = true};
    return q8_add_filter(loading, filter, sizeof map, err);
}
