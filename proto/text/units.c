#include "proto/text/units.h"

#include <string.h>
#include <unistr.h>

enum { FIRST_CAPACITY = 120, BYTE_LEVEL_SPACE = 0x120 };

bool q8_workspace_reserve(q8_workspace *workspace, void **items, size_t *capacity, size_t count,
                          size_t size)
{
    if (count <= *capacity)
        return true;
    if (workspace->error.status != Q8_OK)
        return false;
    if (count > INT32_MAX) {
        q8_error_set(&workspace->error, Q8_ETOOLARGE, "a word of the text is too long");
        return false;
    }
    const size_t larger =
        q8_min(q8_max(q8_max(count, FIRST_CAPACITY), *capacity + *capacity / 2), INT32_MAX);
    void *resized = q8_resize(workspace->arena, *items, *capacity * size, q8_size_mul(larger, size),
                              &workspace->error);
    if (!resized)
        return false;
    *items = resized;
    *capacity = larger;
    return true;
}

bool q8_units_reserve(q8_units *units, size_t more)
{
    void *items = units->items;
    const bool has_room = q8_workspace_reserve(units->workspace, &items, &units->capacity,
                                               units->count + more, sizeof(q8_unit));
    units->items = items;
    return has_room;
}

void q8_units_push_text(q8_units *units, q8_unit source, const char *text)
{
    const uint8_t *at = (const uint8_t *)text;
    for (ucs4_t code; (at = u8_next(&code, at));)
        q8_units_push_as(units, source, code);
}

void q8_units_skip(q8_units *units, size_t count)
{
    units->first += count;
    const size_t left = units->count - units->first;
    /* Moving no more than was skipped keeps the time linear. */
    if (units->first == 0 || units->first < left)
        return;
    if (left)
        memmove(units->items, units->items + units->first, left * sizeof(q8_unit));
    units->ready -= q8_min(units->ready, units->first);
    units->count = left;
    units->first = 0;
}

static bool is_trimmed(uint32_t code)
{
    return code == BYTE_LEVEL_SPACE || q8_is_white_space(code);
}

q8_unit q8_token_of(int32_t id, const q8_unit *characters, size_t count)
{
    q8_unit token = {.code = Q8_TOKEN | (uint32_t)id,
                     .start = characters[0].start,
                     .stop = characters[count - 1].stop};
    const size_t most = q8_min(count, UINT16_MAX);
    while (token.leading_spaces < most && is_trimmed(characters[token.leading_spaces].code))
        token.leading_spaces++;
    while (token.trailing_spaces < most &&
           is_trimmed(characters[count - 1 - token.trailing_spaces].code))
        token.trailing_spaces++;
    return token;
}

bool q8_is_word_character(uint32_t code)
{
    return !q8_is_boundary(code) &&
           (uc_is_property_alphabetic(code) || uc_is_property_join_control(code) ||
            q8_has_category(code, UC_CATEGORY_MASK_M | UC_CATEGORY_MASK_Nd | UC_CATEGORY_MASK_Pc));
}
