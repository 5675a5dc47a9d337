/* Members of a request in another server's dialect, whose clients write null for what they omit. */
#pragma once

#include "proto/formats/values.h"

/** NULL if the member is absent or null. */
const q8_value *q8_member_given(const q8_value *object, const char *key);

/* These two fail if it is not given. */

q8_status q8_member_required(const q8_value *object, const char *key, const q8_value **member,
                             q8_error *err);
q8_status q8_member_string(const q8_value *object, const char *key, const char **text,
                           q8_error *err);

/* These leave their result alone if it is not given. */

q8_status q8_member_word(const q8_value *object, const char *key, const q8_word *words, int *word,
                         q8_error *err);
q8_status q8_member_flag(const q8_value *object, const char *key, bool *flag, q8_error *err);
q8_status q8_member_count(const q8_value *object, const char *key, size_t min, size_t max,
                          size_t *count, q8_error *err);

/** `kind` is not NUMBERS. */
q8_status q8_check_kind(const q8_value *value, q8_value_kind kind, q8_error *err);
