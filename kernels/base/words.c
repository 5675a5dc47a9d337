#include "kernels/base/words.h"

#include <stdio.h>
#include <string.h>

const char *q8_word_name(const q8_word *words, int value)
{
    while (words->name && words->value != value)
        words++;
    return words->name;
}

q8_status q8_word_parse(const q8_word *words, const char *name, int *value, q8_error *err)
{
    for (const q8_word *word = words; word->name; word++) {
        if (strcmp(word->name, name) == 0) {
            *value = word->value;
            return Q8_OK;
        }
    }

    q8_name_list choices = {0};
    for (const q8_word *word = words; word->name; word++) {
        const bool is_alias = q8_word_name(words, word->value) != word->name;
        if (!is_alias)
            q8_name_list_add(&choices, word->name);
    }
    return q8_fail(err, Q8_EINVAL, "'%.64s' is not one of %s", name, choices.text);
}

void q8_name_list_add(q8_name_list *list, const char *name)
{
    static const char more[] = ", ...";
    if (list->length == sizeof list->text)
        return;
    char *end = list->text + list->length;
    const size_t room = sizeof list->text - sizeof more - list->length;
    const size_t length = (size_t)snprintf(end, room, "%s%.100s", list->length ? ", " : "", name);
    if (length < room) {
        list->length += length;
    } else {
        memcpy(end, more, sizeof more);
        list->length = sizeof list->text;
    }
}
