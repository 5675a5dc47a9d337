/* The named values of a request, whether they came in its body or its query. */
#ifndef Q8_FIELDS_H
#define Q8_FIELDS_H

#include "proto/formats/read.h"

/** An OBJECT with no members and room for `capacity`. */
q8_status q8_fields_new(q8_arena *arena, size_t capacity, q8_value *out, q8_error *err);

/** Adds a member for which there is room. */
void q8_fields_put(q8_value *object, const char *key, const q8_value *value);

/** Removes a member and returns true, if there is one. */
bool q8_fields_take(q8_value *object, const char *key, q8_value *out);

/** The members of a body, where a .npy or raw body is the one member `first_key`. */
q8_status q8_fields_of_body(q8_arena *arena, const q8_body *body, const char *first_key,
                            q8_value *out, q8_error *err);

/** The members of both objects, with parameters attached. A key in both is an error. */
q8_status q8_fields_join(q8_arena *arena, const q8_value *first, const q8_value *second,
                         q8_value *out, q8_error *err);

static inline q8_value q8_string_value(const char *text)
{
    return (q8_value){.kind = Q8_VALUE_STRING, .string = text};
}

/** A string, a flag or a number that is one of `words`. */
q8_status q8_value_word(const q8_value *value, const q8_word *words, int *word, q8_error *err);

/** Reads a member with q8_value_word(), or leaves `*word` alone if there is none. */
q8_status q8_fields_word(const q8_value *object, const char *key, const q8_word *words, int *word,
                         q8_error *err);

#endif
