#include "proto/json/tree.h"

#include "proto/base/value.h"

static q8_status add_item(q8_arena *arena, q8_json_level *level, const q8_value *value,
                          q8_error *err)
{
    level->items =
        q8_grow(arena, level->items, level->count, &level->item_capacity, sizeof *value, err);
    Q8_TRY_ALLOC(level->items, err);
    level->items[level->count] = *value;
    level->items[level->count++].key = level->key;
    return Q8_OK;
}

static q8_status add_string(q8_arena *arena, q8_json_level *level, const char *text, q8_error *err)
{
    level->strings =
        q8_grow(arena, level->strings, level->count, &level->string_capacity, sizeof text, err);
    Q8_TRY_ALLOC(level->strings, err);
    level->strings[level->count++] = text;
    return Q8_OK;
}

static q8_status turn_strings_into_items(q8_arena *arena, q8_json_level *level, q8_error *err)
{
    const size_t count = level->count;
    level->kind = Q8_VALUE_LIST;
    level->count = 0;
    for (size_t i = 0; i < count; i++) {
        const q8_value item = {.kind = Q8_VALUE_STRING, .string = level->strings[i]};
        Q8_TRY(add_item(arena, level, &item, err));
    }
    return Q8_OK;
}

q8_status q8_json_tree_add(q8_json_tree *tree, const q8_value *value, q8_error *err)
{
    q8_json_level *level = tree->open;
    if (!level) {
        *tree->root = *value;
        return Q8_OK;
    }
    if (tree->values++ == tree->max_values)
        return q8_fail(err, Q8_ETOOLARGE,
                       "the JSON has more than %zu values outside arrays of nothing but numbers, "
                       "such as strings, booleans or objects%s",
                       tree->max_values, tree->advice);
    if (level->kind == Q8_VALUE_STRINGS && value->kind == Q8_VALUE_STRING && !value->length)
        return add_string(tree->arena, level, value->string, err);
    if (level->kind == Q8_VALUE_STRINGS)
        Q8_TRY(turn_strings_into_items(tree->arena, level, err));
    return add_item(tree->arena, level, value, err);
}

q8_status q8_json_tree_open(q8_json_tree *tree, bool is_object, q8_error *err)
{
    q8_json_level **link = tree->open ? &tree->open->inner : &tree->outermost;
    if (!*link)
        *link = q8_alloc_zeroed(tree->arena, 1, sizeof **link, err);
    q8_json_level *level = *link;
    Q8_TRY_ALLOC(level, err);
    level->outer = tree->open;
    level->kind = is_object ? Q8_VALUE_OBJECT : Q8_VALUE_STRINGS;
    level->key = NULL;
    level->count = 0;
    tree->open = level;
    tree->depth++;
    return Q8_OK;
}

static q8_status take_strings(q8_arena *arena, q8_json_level *level, q8_value *out, q8_error *err)
{
    const q8_strings strings = {level->strings, level->count};
    level->strings = NULL;
    level->string_capacity = 0;
    *out = (q8_value){.kind = Q8_VALUE_STRINGS,
                      .strings = q8_copy(arena, &strings, sizeof strings, err)};
    return out->strings ? Q8_OK : q8_failure(err);
}

/* A few items are copied, and many keep their buffer. */
static q8_status take_items(q8_arena *arena, q8_json_level *level, q8_value *out, q8_error *err)
{
    const size_t bytes = level->count * sizeof(q8_value);
    *out = (q8_value){.kind = level->kind, .count = level->count};
    if (level->count < Q8_LONG_LIST) {
        out->items =
            level->count ? q8_copy(arena, level->items, bytes, err) : q8_alloc(arena, 0, err);
    } else {
        out->items = q8_resize(arena, level->items, bytes, bytes, err);
        level->items = NULL;
        level->item_capacity = 0;
    }
    Q8_TRY_ALLOC(out->items, err);
    return out->kind == Q8_VALUE_OBJECT ? q8_index_members(arena, out, err) : Q8_OK;
}

q8_status q8_json_tree_close(q8_json_tree *tree, q8_error *err)
{
    q8_json_level *level = tree->open;
    if (level->kind == Q8_VALUE_STRINGS && level->count < Q8_LONG_LIST)
        Q8_TRY(turn_strings_into_items(tree->arena, level, err));
    q8_value value;
    Q8_TRY((level->kind == Q8_VALUE_STRINGS ? take_strings : take_items)(tree->arena, level, &value,
                                                                         err));
    tree->open = level->outer;
    tree->depth--;
    return q8_json_tree_add(tree, &value, err);
}
