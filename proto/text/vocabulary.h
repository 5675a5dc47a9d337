/* A hash table from pieces of text to ids, which finds the pieces that a text begins with. */
#pragma once

#include "kernels/base/passes.h"
#include "proto/base/bytes.h"
#include "proto/text/units.h"

enum {
    Q8_NO_ID = -1,
    Q8_MAX_ID = (1 << 24) - 1,
    Q8_LONGEST_PIECE = 255, /* in characters; only q8_vocabulary_get() finds longer ones */
    Q8_MAX_PROBES = 1024,   /* only a file made to collide needs more, and it is refused */
    Q8_INITIALS = 2048,
};

typedef struct {
    uint32_t check; /* part of the hash */
    uint32_t text;  /* an offset in `texts`; 0 in an empty slot */
    int32_t id;
} q8_vocabulary_slot;

typedef struct {
    q8_vocabulary_slot *slots;
    char *texts;
    size_t slot_count, text_bytes;
    size_t count, longest; /* how many different pieces, and the most characters in one */
    uint8_t longest_by_initial[Q8_INITIALS]; /* by the first code point, modulo their number */
} q8_vocabulary;

/** Allocates a zeroed table in `arena`. It is ready once the passes have run. */
q8_status q8_table_new(q8_passes *passes, q8_arena *arena, size_t bytes, void **out, q8_error *err);

/** The slots of a table for `count` entries. */
static inline size_t q8_slots_for(size_t count)
{
    return count + count / 2 + 1;
}

static inline uint64_t q8_hash_more(uint64_t hash, uint32_t number)
{
    return ((hash ^ hash >> 29) + number + 1) * UINT64_C(0x9E3779B97F4A7C15);
}

static inline size_t q8_first_slot(uint64_t hash, size_t slot_count)
{
    return (size_t)((hash >> 32) * slot_count >> 32);
}

static inline size_t q8_next_slot(size_t slot, size_t slot_count)
{
    return slot + 1 < slot_count ? slot + 1 : 0;
}

/** Readies a zeroed vocabulary for up to `count` pieces of `bytes` in all, with q8_table_new(). */
q8_status q8_vocabulary_start(q8_passes *passes, q8_arena *arena, size_t count, size_t bytes,
                              q8_vocabulary *vocabulary, q8_error *err);

/** Adds a piece, which is UTF-8 without NULs, or gives it another id. */
q8_status q8_vocabulary_put(q8_vocabulary *vocabulary, q8_bytes piece, int32_t id, q8_error *err);

/** The id of a piece, or Q8_NO_ID. */
int32_t q8_vocabulary_get(const q8_vocabulary *vocabulary, q8_bytes piece);

typedef struct {
    int32_t id;
    uint32_t length; /* in units; 0 if nothing matched */
} q8_match;

/* These two read up to `longest` units, and stop at a boundary. */

/** The longest piece that is `prefix` followed by the first units. */
q8_match q8_vocabulary_longest(const q8_vocabulary *vocabulary, const char *prefix,
                               const q8_unit *units);

/** Finds every piece that the units begin with, shortest first, and returns their number. */
size_t q8_vocabulary_matches(const q8_vocabulary *vocabulary, const q8_unit *units,
                             q8_match matches[Q8_LONGEST_PIECE]);

/** No piece that starts with this character is longer. */
static inline size_t q8_vocabulary_reach(const q8_vocabulary *vocabulary, uint32_t initial)
{
    return vocabulary->longest_by_initial[initial % Q8_INITIALS];
}
