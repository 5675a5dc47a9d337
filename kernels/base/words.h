/* Tables of the words that clients may write, and lists of names for messages. */
#pragma once

#include <stddef.h>

#include "kernels/base/status.h"

/** A word that a client may write, and what it means. A table ends with a NULL name. */
typedef struct {
    const char *name;
    int value;
} q8_word;

/** The first name that `words` has for `value`, or NULL. */
const char *q8_word_name(const q8_word *words, int value);
/** Looks `name` up; the failure lists the choices. */
q8_status q8_word_parse(const q8_word *words, const char *name, int *value, q8_error *err);

/** Names for a message, cut short with "..." if there are many. Zero it to begin. */
typedef struct {
    char text[240];
    size_t length;
} q8_name_list;

void q8_name_list_add(q8_name_list *list, const char *name);
