/* The one allocator. Memory belongs to an arena, and an arena draws on a budget. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "kernels/base/size.h"
#include "kernels/base/status.h"

enum { Q8_ALIGNMENT = 64 };

typedef struct q8_block q8_block;

/** A limit shared by arenas on any threads. Set the first four fields and zero the rest. */
typedef struct {
    size_t limit;
    const char *limit_name; /* for messages, such as "--max-request-memory" */
    q8_status exhausted;    /* the failure when the limit is reached */
    size_t spare_limit;     /* bytes of large released blocks to keep for reuse */

    atomic_size_t used;
    atomic_bool spares_locked;
    q8_block *spares;
    size_t spare_bytes;
} q8_budget;

/** Gives the spare blocks back to the system. */
void q8_budget_trim(q8_budget *budget);

/**
 * Owns allocations until q8_arena_release(). One thread may use it at a time. A zeroed arena is
 * ready and unlimited; it may be moved by assignment.
 */
typedef struct q8_arena {
    q8_budget *budget; /* or NULL */
    size_t limit;      /* or 0 for none; past it, allocations fail with Q8_ETOOLARGE */
    const char *limit_name;

    size_t used;
    q8_block *blocks;
    char *next, *end;
    struct q8_arena *inner;
} q8_arena;

/**
 * Returns `size` uninitialised bytes (0 is allowed), or NULL with the reason in `err`. They are
 * aligned to Q8_ALIGNMENT if `size` is at least that, and otherwise to 16.
 */
void *q8_alloc(q8_arena *arena, size_t size, q8_error *err) __attribute__((malloc));

/** The same for `count` zeroed elements. */
void *q8_alloc_zeroed(q8_arena *arena, size_t count, size_t size, q8_error *err)
    __attribute__((malloc));

/** For a small record that will be all its arena holds: it wastes no room on later ones. */
void *q8_alloc_alone(q8_arena *arena, size_t size, q8_error *err) __attribute__((malloc));

/** What that is charged. */
size_t q8_block_bytes(size_t size);

/** Copies `size` bytes and puts a NUL after them. */
void *q8_copy(q8_arena *arena, const void *bytes, size_t size, q8_error *err);

char *q8_sprintf(q8_arena *arena, q8_error *err, const char *format, ...) Q8_PRINTF(3);

/** Ends the life of one allocation, or of NULL. Only a large one is given back at once. */
void q8_drop(q8_arena *arena, const void *allocation);

/** Replaces an allocation (or NULL) by one of `size` bytes that starts with its first `kept`. */
void *q8_resize(q8_arena *arena, void *allocation, size_t kept, size_t size, q8_error *err);

/** Returns `items`, or a larger copy and its `*capacity`, with room for one more than `count`. */
void *q8_grow(q8_arena *arena, void *items, size_t count, size_t *capacity, size_t size,
              q8_error *err);

/** Fails with Q8_ETOOLARGE if `bytes` more would take the arena past its own limit. */
q8_status q8_arena_check_limit(const q8_arena *arena, size_t bytes, q8_error *err);

/** Gives a budget to an arena that has none, and charges it for what the arena holds. */
q8_status q8_arena_join_budget(q8_arena *arena, q8_budget *budget, q8_error *err);

/** The same, but it may take the budget past its limit, where all further allocations fail. */
void q8_arena_overdraw_budget(q8_arena *arena, q8_budget *budget);

/**
 * The arena's one inner arena, for memory that is released before the rest, or NULL. It is limited
 * to what `arena` has left at this call, and is released with it at the latest.
 */
q8_arena *q8_arena_inner(q8_arena *arena, q8_error *err);

/** Frees everything. The arena can be used again. */
void q8_arena_release(q8_arena *arena);

/** For tests: when set, it is asked before each allocation, which fails if it says true. */
extern bool (*q8_allocation_fails)(void);
