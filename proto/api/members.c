#include "proto/api/members.h"

#include "kernels/op_support/op.h"

const q8_value *q8_member_given(const q8_value *object, const char *key)
{
    const q8_value *member = q8_value_member(object, key);
    return member && member->kind != Q8_VALUE_NULL ? member : NULL;
}

q8_status q8_member_required(const q8_value *object, const char *key, const q8_value **member,
                             q8_error *err)
{
    *member = q8_member_given(object, key);
    return *member ? Q8_OK : q8_fail(err, Q8_EMISSING, "\"%s\" is missing", key);
}

q8_status q8_member_string(const q8_value *object, const char *key, const char **text,
                           q8_error *err)
{
    const q8_value *member;
    Q8_TRY(q8_member_required(object, key, &member, err));
    *text = member->string;
    Q8_TRY_IN(q8_check_kind(member, Q8_VALUE_STRING, err), err, "%s", key);
    return Q8_OK;
}

q8_status q8_member_word(const q8_value *object, const char *key, const q8_word *words, int *word,
                         q8_error *err)
{
    return q8_member_given(object, key) ? q8_fields_word(object, key, words, word, err) : Q8_OK;
}

q8_status q8_member_flag(const q8_value *object, const char *key, bool *flag, q8_error *err)
{
    int word = *flag;
    Q8_TRY(q8_member_word(object, key, q8_flag_words, &word, err));
    *flag = word;
    return Q8_OK;
}

q8_status q8_member_count(const q8_value *object, const char *key, size_t min, size_t max,
                          size_t *count, q8_error *err)
{
    const q8_value *member = q8_member_given(object, key);
    int64_t number = 0;
    if (!member)
        return Q8_OK;
    Q8_TRY_IN(q8_value_integer(member, (int64_t)min, (int64_t)max, &number, err), err, "%s", key);
    *count = (size_t)number;
    return Q8_OK;
}

q8_status q8_check_kind(const q8_value *value, q8_value_kind kind, q8_error *err)
{
    if (value->kind == kind)
        return Q8_OK;
    return q8_fail(err, Q8_ETYPE, "expected %s, not %s",
                   q8_value_describe(&(q8_value){.kind = kind}), q8_value_describe(value));
}
