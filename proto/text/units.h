/* Text on its way to tokens: characters that remember where they came from. */
#pragma once

#include <unictype.h>

#include "kernels/base/memory.h"

/* Codes beyond Unicode. Both are boundaries, which no match or word reaches across. */
#define Q8_BREAK UINT32_C(0x40000000) /* ends a word, and the text */
#define Q8_TOKEN UINT32_C(0x80000000) /* with an id in the other bits */

/** A character, a break or a finished token. */
typedef struct {
    uint32_t code;
    uint32_t start, stop; /* bytes of the original text */
    union {
        uint32_t sources; /* within one normalizer: how many characters of its input this took */
        struct {
            uint16_t leading_spaces, trailing_spaces; /* of a token */
        };
    };
} q8_unit;

/** Where arrays grow. After a failure they stay as they are, and `error` tells. */
typedef struct {
    q8_arena *arena;
    q8_error error;
} q8_workspace;

/** Makes room for `count` items in all, at most INT32_MAX. False after a failure. */
bool q8_workspace_reserve(q8_workspace *workspace, void **items, size_t *capacity, size_t count,
                          size_t size);

/** A queue. Its reader sees [first, ready); its writer may still change [ready, count). */
typedef struct {
    q8_workspace *workspace;
    q8_unit *items;
    size_t first, ready, count, capacity;
} q8_units;

/** Makes room for `more` units. False after a failure. */
bool q8_units_reserve(q8_units *units, size_t more);

/** Does nothing after a failure. */
static inline void q8_units_push(q8_units *units, q8_unit unit)
{
    if (units->count < units->capacity || q8_units_reserve(units, 1))
        units->items[units->count++] = unit;
}

/** Pushes another character that comes from the same place as `source`. */
static inline void q8_units_push_as(q8_units *units, q8_unit source, uint32_t code)
{
    source.code = code;
    q8_units_push(units, source);
}

static inline void q8_units_push_break(q8_units *units)
{
    q8_units_push(units, (q8_unit){.code = Q8_BREAK});
}

/** Pushes the characters of UTF-8 text, all from the place of `source`. */
void q8_units_push_text(q8_units *units, q8_unit source, const char *text);

static inline void q8_units_clear(q8_units *units)
{
    units->first = units->ready = units->count = 0;
}

/** Takes `count` units off the front. The others may move. */
void q8_units_skip(q8_units *units, size_t count);

/** The token that stands for one or more characters. */
q8_unit q8_token_of(int32_t id, const q8_unit *characters, size_t count);

static inline bool q8_is_boundary(uint32_t code)
{
    return code >= Q8_BREAK;
}

/* These take any code, and are false for a boundary. */

static inline bool q8_is_white_space(uint32_t code)
{
    return code < 0x80 ? code == ' ' || (code >= '\t' && code <= '\r')
                       : !q8_is_boundary(code) && uc_is_property_white_space(code);
}

static inline bool q8_has_category(uint32_t code, uint32_t mask)
{
    return !q8_is_boundary(code) && uc_is_general_category_withtable(code, mask);
}

/** \w of a regular expression. */
bool q8_is_word_character(uint32_t code);
