/* The JSON files of settings that Hugging Face's libraries write, where null means unset. */
#pragma once

#include "proto/formats/read.h"

/** Parses at once. A file that is not there, whose `data` is NULL, gives an empty value. */
q8_status q8_config_read(q8_arena *arena, q8_bytes text, const char *file_name, q8_value *config,
                         q8_error *err);

/** A string, or `otherwise` for anything else. */
const char *q8_config_text(const q8_value *config, const char *key, const char *otherwise);

/** Reads a whole number that is not negative, or leaves `*count` alone if it is unset. */
q8_status q8_config_count(const q8_value *config, const char *key, size_t *count, q8_error *err);

/** False for what is unset, false or empty. */
bool q8_config_has(const q8_value *config, const char *key);

/** Fails if q8_config_has() it. */
q8_status q8_config_refuse(const q8_value *config, const char *key, q8_error *err);

/** Fails for a string that is not among `patterns`; see q8_name_is_among(). */
q8_status q8_config_require(const q8_value *config, const char *key, const char *patterns,
                            q8_error *err);
