/* Bearer keys. */
#pragma once

#include "server/base/config.h"

typedef struct {
    q8_arena arena;
    q8_strings api, admin; /* empty where there is no key file */
} q8_keys;

/** Reads the key files, one key to a line. It blocks. After a failure `keys` is empty. */
q8_status q8_keys_read(const q8_config *config, q8_keys *keys, q8_error *err);

/** Takes a time that does not depend on how much of a key is right. */
bool q8_keys_include(q8_strings keys, const char *key);
