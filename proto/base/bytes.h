/* Looking at bytes that may lie at any address. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the formats need a little-endian CPU");

typedef struct {
    const void *data;
    size_t size;
} q8_bytes;

/** A word with `byte` in each of its eight bytes. */
#define Q8_EACH_BYTE(byte) (UINT64_C(0x0101010101010101) * (byte))

/** A little-endian number of up to eight bytes. */
static inline uint64_t q8_load(const void *bytes, size_t size)
{
    uint64_t number = 0;
    memcpy(&number, bytes, size);
    return number;
}

static inline bool q8_starts_with(const void *bytes, size_t size, const char *prefix)
{
    return size >= strlen(prefix) && memcmp(bytes, prefix, strlen(prefix)) == 0;
}

static inline bool q8_ends_with(const char *text, size_t length, const char *suffix)
{
    const size_t tail = strlen(suffix);
    return length >= tail && memcmp(text + length - tail, suffix, tail) == 0;
}

static inline bool q8_is_digit(char c)
{
    return c >= '0' && c <= '9';
}

/** White space as JSON defines it. */
static inline bool q8_is_space(char c)
{
    return c == ' ' || c == '\n' || c == '\r' || c == '\t';
}

static inline const char *q8_skip_space(const char *at, const char *end)
{
    while (at < end && q8_is_space(*at))
        at++;
    return at;
}
