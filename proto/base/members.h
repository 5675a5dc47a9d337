/* Building lists and objects, and finding members in logarithmic time. */
#ifndef Q8_MEMBERS_H
#define Q8_MEMBERS_H

#include "proto/base/value.h"

/** Makes a LIST or an OBJECT of `count` nulls. */
q8_status q8_value_container(q8_arena *arena, q8_value_kind kind, size_t count, q8_value *out,
                             q8_error *err);

/** Readies a finished object for look-ups. A repeated key is Q8_EMALFORMED. */
q8_status q8_index_members(q8_arena *arena, q8_value *object, q8_error *err);

/** q8_value_member() for the first `length` bytes of `key`. */
const q8_value *q8_find_member(const q8_value *object, const char *key, size_t length);

#endif
