#include "proto/import/config.h"

#include "proto/import/auxiliary.h"

q8_status q8_config_read(q8_arena *arena, q8_bytes text, const char *file_name, q8_value *config,
                         q8_error *err)
{
    *config = (q8_value){0};
    q8_passes passes = {.arena = arena};
    if (text.data && (q8_read_json(&passes, text.data, text.size, config, err) != Q8_OK ||
                      q8_passes_finish(&passes, err) != Q8_OK))
        return q8_fail_in(err, "%s", file_name);
    return Q8_OK;
}

const char *q8_config_text(const q8_value *config, const char *key, const char *otherwise)
{
    const q8_value *value = q8_value_member(config, key);
    return value && value->kind == Q8_VALUE_STRING ? value->string : otherwise;
}

q8_status q8_config_count(const q8_value *config, const char *key, size_t *count, q8_error *err)
{
    const q8_value *value = q8_value_member(config, key);
    int64_t number = 0;
    if (!value || value->kind == Q8_VALUE_NULL)
        return Q8_OK;
    Q8_TRY_IN(q8_value_integer(value, 0, INT32_MAX, &number, err), err, "%s", key);
    *count = (size_t)number;
    return Q8_OK;
}

bool q8_config_has(const q8_value *config, const char *key)
{
    const q8_value *value = q8_value_member(config, key);
    if (!value || value->kind == Q8_VALUE_NULL)
        return false;
    return value->kind == Q8_VALUE_BOOL ? value->truth
                                        : value->kind != Q8_VALUE_OBJECT || value->count;
}

q8_status q8_config_refuse(const q8_value *config, const char *key, q8_error *err)
{
    return q8_config_has(config, key) ? q8_fail(err, Q8_EFORMAT, "%s: is not supported", key)
                                      : Q8_OK;
}

q8_status q8_config_require(const q8_value *config, const char *key, const char *patterns,
                            q8_error *err)
{
    const char *text = q8_config_text(config, key, NULL);
    if (text && !q8_name_is_among(text, patterns))
        return q8_fail(err, Q8_EFORMAT, "%s: '%.60s' is not supported", key, text);
    return Q8_OK;
}
