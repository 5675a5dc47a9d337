/*
 * Shows the debugging tools where the life of reused memory begins and ends, which they would
 * otherwise see only at malloc() and free(). In an ordinary build these functions do nothing.
 */
#pragma once

#include <stddef.h>
#include <string.h>

#ifdef __has_feature
#if __has_feature(address_sanitizer)
#define Q8_ADDRESS_SANITIZER 1
#endif
#endif
#if defined(__SANITIZE_ADDRESS__) && !defined(Q8_ADDRESS_SANITIZER)
#define Q8_ADDRESS_SANITIZER 1
#endif

#ifdef Q8_ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>
#else
#define Q8_ADDRESS_SANITIZER 0
#define ASAN_POISON_MEMORY_REGION(start, size) ((void)(start), (void)(size))
#define ASAN_UNPOISON_MEMORY_REGION(start, size) ((void)(start), (void)(size))
#endif

/* The build option check_memory sets this. */
#ifdef Q8_CHECK_MEMORY
#include <valgrind/memcheck.h>
#else
#define Q8_CHECK_MEMORY 0
#define VALGRIND_MAKE_MEM_UNDEFINED(start, size) ((void)(start), (void)(size))
#define VALGRIND_MAKE_MEM_NOACCESS(start, size) ((void)(start), (void)(size))
#endif

enum {
    Q8_POISONS = Q8_ADDRESS_SANITIZER || Q8_CHECK_MEMORY,
    /* What check_memory fills memory with. As floats or integers, both are too large to go unseen.
     */
    Q8_FRESH_BYTE = 0x7B,
    Q8_RELEASED_BYTE = 0xDB,
    /* Past this, room that is reserved but never used stays out of resident memory, as it should.
     */
    Q8_MOST_FILLED_BYTES = 8 << 20,
};

/** Any use of this memory is an error from now on. */
static inline void q8_poison(void *start, size_t size)
{
    ASAN_POISON_MEMORY_REGION(start, size);
    VALGRIND_MAKE_MEM_NOACCESS(start, size);
}

/** It may be written again. */
static inline void q8_unpoison(void *start, size_t size)
{
    ASAN_UNPOISON_MEMORY_REGION(start, size);
    VALGRIND_MAKE_MEM_UNDEFINED(start, size);
}

static inline void q8_fill_if_checked(void *start, int byte, size_t size)
{
    q8_unpoison(start, size);
    if (Q8_CHECK_MEMORY && size) {
        memset(start, byte, size < Q8_MOST_FILLED_BYTES ? size : Q8_MOST_FILLED_BYTES);
        __asm__ volatile("" : : "r"(start) : "memory"); /* or a free() would undo the memset() */
    }
}

/** The memory is handed out: it may be written, but holds nothing yet. */
static inline void q8_mark_fresh(void *start, size_t size)
{
    q8_fill_if_checked(start, Q8_FRESH_BYTE, size);
    q8_unpoison(start, size);
}

/** The memory is given back, and what it held is gone. */
static inline void q8_mark_released(void *start, size_t size)
{
    q8_fill_if_checked(start, Q8_RELEASED_BYTE, size);
    q8_poison(start, size);
}
