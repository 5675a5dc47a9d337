#include "server/http/keys.h"

#include <string.h>

#include "proto/base/text.h"
#include "server/disk/files.h"

static q8_status split_keys(q8_arena *arena, q8_bytes file, q8_strings *keys, q8_error *err)
{
    file = q8_skip_byte_order_mark(file);
    char *text = (char *)file.data;
    if (strlen(text) != file.size)
        return q8_fail(err, Q8_EINVAL, "is not plain text; save it as ASCII or UTF-8");

    keys->items = q8_alloc(arena, (file.size / 2 + 1) * sizeof(char *), err);
    Q8_TRY_ALLOC(keys->items, err);
    for (char *line; (line = strsep(&text, "\r\n"));) {
        line += strspn(line, " \t");
        size_t length = strlen(line);
        while (length && strchr(" \t", line[length - 1]))
            line[--length] = '\0';
        if (length && *line != '#')
            keys->items[keys->count++] = line;
    }
    return keys->count ? Q8_OK : q8_fail(err, Q8_EINVAL, "is empty; it must hold a key");
}

static q8_status read_file(q8_arena *arena, const char *flag, const char *path, q8_strings *keys,
                           q8_error *err)
{
    q8_bytes file;
    if (!path)
        return Q8_OK;
    Q8_TRY_IN(q8_file_read(arena, path, &file, err), err, "%s", flag);
    Q8_TRY_IN(split_keys(arena, file, keys, err), err, "%s %s", flag, path);
    return Q8_OK;
}

q8_status q8_keys_read(const q8_config *config, q8_keys *keys, q8_error *err)
{
    *keys = (q8_keys){.arena = {.limit = 16 << 20, .limit_name = "the limit for key files"}};
    if (read_file(&keys->arena, "--api-key-file", config->api_key_file, &keys->api, err) == Q8_OK &&
        read_file(&keys->arena, "--admin-key-file", config->admin_key_file, &keys->admin, err) ==
            Q8_OK)
        return Q8_OK;
    q8_arena_release(&keys->arena);
    *keys = (q8_keys){0};
    return q8_failure(err);
}

bool q8_keys_include(q8_strings keys, const char *key)
{
    const size_t length = strlen(key);
    bool is_found = false;
    for (size_t i = 0; i < keys.count; i++) {
        const size_t known_length = strlen(keys.items[i]);
        volatile size_t difference = length ^ known_length;
        for (size_t at = 0; at < length; at++)
            difference |= (unsigned char)(key[at] ^ keys.items[i][at % known_length]);
        is_found |= difference == 0;
    }
    return is_found;
}
