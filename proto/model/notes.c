#include "proto/model/notes.h"

#include <stdio.h>
#include <string.h>

#include "proto/base/bytes.h"
#include "proto/base/text.h"

q8_status q8_notes_warn(q8_arena *arena, q8_notes *notes, const char *sentence, q8_error *err)
{
    char text[sizeof err->message + 1];
    const bool has_stop = q8_ends_with(sentence, strlen(sentence), ".");
    snprintf(text, sizeof text, "%s%s", sentence, has_stop ? "" : ".");
    for (size_t i = 0; i < notes->warning_count; i++) {
        if (strcmp(notes->warnings[i], text) == 0)
            return Q8_OK;
    }
    if (notes->warning_count == Q8_MAX_WARNINGS)
        return Q8_OK;
    const char *copy = q8_copy(arena, text, strlen(text), err);
    Q8_TRY_ALLOC(copy, err);
    notes->warnings[notes->warning_count++] = copy;
    return Q8_OK;
}

q8_status q8_notes_drop(q8_arena *arena, q8_notes *notes, const char *name, q8_error *err)
{
    enum { LONGEST = 200 };
    notes->dropped_count++;
    if (notes->dropped_name_count == Q8_MAX_DROPPED_NAMES)
        return Q8_OK;
    if (strnlen(name, LONGEST + 1) > LONGEST) {
        size_t length = LONGEST - strlen("...");
        while (length && !q8_utf8_length(name + length))
            length--;
        name = q8_sprintf(arena, err, "%.*s...", (int)length, name);
        Q8_TRY_ALLOC(name, err);
    }
    notes->dropped_names[notes->dropped_name_count++] = name;
    return Q8_OK;
}

/* What is absent or no JSON is read as null. */
static q8_status read_entry(q8_arena *arena, const q8_value *metadata, const char *key,
                            q8_value *out, q8_error *err)
{
    const q8_value *text = q8_value_member(metadata, key);
    if (text && text->kind != Q8_VALUE_STRING) { /* an importer's, which no file can hold */
        *out = *text;
        return Q8_OK;
    }
    const q8_status status = text ? q8_read_json_text(arena, text->string, out, err) : Q8_EMISSING;
    if (status != Q8_OK)
        *out = (q8_value){0};
    return q8_status_is_shortage(status) ? status : Q8_OK;
}

static const char *string_at(const q8_value *list, size_t index)
{
    const bool is_there = list && list->kind == Q8_VALUE_LIST && index < list->count;
    return is_there && list->items[index].kind == Q8_VALUE_STRING ? list->items[index].string
                                                                  : NULL;
}

q8_status q8_notes_read(q8_arena *arena, const q8_value *metadata, q8_notes *notes, q8_error *err)
{
    q8_value warnings;
    q8_value dropped;
    Q8_TRY(read_entry(arena, metadata, Q8_WARNINGS_KEY, &warnings, err));
    Q8_TRY(read_entry(arena, metadata, Q8_DROPPED_KEY, &dropped, err));
    for (size_t i = 0; string_at(&warnings, i); i++)
        Q8_TRY(q8_notes_warn(arena, notes, string_at(&warnings, i), err));

    const q8_value *names = q8_value_member(&dropped, "names");
    const q8_value *count = q8_value_member(&dropped, "count");
    for (size_t i = 0; string_at(names, i); i++)
        Q8_TRY(q8_notes_drop(arena, notes, string_at(names, i), err));
    int64_t total;
    q8_error ignored;
    if (count && q8_value_integer(count, 0, INT32_MAX, &total, &ignored) == Q8_OK)
        notes->dropped_count = q8_max(notes->dropped_count, (size_t)total);
    return Q8_OK;
}

q8_status q8_notes_list_warnings(q8_arena *arena, const q8_notes *notes, q8_value *list,
                                 q8_error *err)
{
    Q8_TRY(q8_value_container(arena, Q8_VALUE_LIST, notes->warning_count, list, err));
    for (size_t i = 0; i < list->count; i++)
        list->items[i] = q8_string_value(notes->warnings[i]);
    return Q8_OK;
}
