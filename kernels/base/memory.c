#include "kernels/base/memory.h"

#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "kernels/base/poison.h"

enum {
    /* With a malloc() for each allocation, AddressSanitizer keeps them apart and delays reuse. */
    SEPARATE_BLOCKS = Q8_ADDRESS_SANITIZER,
    SHARED_BLOCK_BYTES = 16 << 10, /* small allocations are cut from blocks of this size */
    OWN_BLOCK_FROM = 8 << 10,
    /* Mapped blocks cannot fragment the heap, so resident memory falls when they are freed. */
    MAPPED_FROM = 128 << 10,
    MAPPING_UNIT = 64 << 10, /* a multiple of every page size */
    HUGE_PAGE_BYTES = 2 << 20,
    MAX_COPIED_BYTES = 4 << 20, /* to resize more, its pages are moved */
};

/* The header of a block, directly before its aligned payload. */
struct q8_block {
    _Alignas(Q8_ALIGNMENT) q8_block *next;
    size_t bytes;                                          /* header included */
    void *heap;                                            /* what to free(), or NULL if mapped */
    bool is_shared;                                        /* holds several allocations */
    _Alignas(Q8_ALIGNMENT / 2) char gap[Q8_ALIGNMENT / 2]; /* poisoned, to catch an underrun */
};

/* The gap and the payload. */
static size_t bytes_after_header(const q8_block *block)
{
    return block->bytes - offsetof(q8_block, gap);
}

bool (*q8_allocation_fails)(void);

static void lock_spares(q8_budget *budget)
{
    while (atomic_exchange_explicit(&budget->spares_locked, true, memory_order_acquire))
        sched_yield();
}

static void unlock_spares(q8_budget *budget)
{
    atomic_store_explicit(&budget->spares_locked, false, memory_order_release);
}

static void unmap_all(q8_block *block)
{
    for (q8_block *next; block; block = next) {
        next = block->next;
        munmap(block, block->bytes);
    }
}

/* Unmaps the oldest spares until at most `bytes` of them are left. */
static void limit_spares(q8_budget *budget, size_t bytes)
{
    lock_spares(budget);
    q8_block **link = &budget->spares;
    budget->spare_bytes = 0;
    for (; *link && budget->spare_bytes + (*link)->bytes <= bytes; link = &(*link)->next)
        budget->spare_bytes += (*link)->bytes;
    q8_block *surplus = *link;
    *link = NULL;
    unlock_spares(budget);
    unmap_all(surplus);
}

void q8_budget_trim(q8_budget *budget)
{
    limit_spares(budget, 0);
}

/* Spares are resident too, so they may fill only what the budget's users leave free. */
static size_t room_for_spares(q8_budget *budget)
{
    const size_t used = atomic_load(&budget->used);
    return q8_min(budget->spare_limit, budget->limit - q8_min(used, budget->limit));
}

static size_t distance(size_t a, size_t b)
{
    return q8_max(a, b) - q8_min(a, b);
}

/* The spare that is nearest in size, if it is within a factor of two. */
static q8_block *take_spare(q8_budget *budget, size_t bytes)
{
    lock_spares(budget);
    q8_block **nearest = NULL;
    size_t least = SIZE_MAX;
    for (q8_block **link = &budget->spares; *link && least; link = &(*link)->next) {
        const size_t apart = distance((*link)->bytes, bytes);
        if (apart < least && apart <= q8_min((*link)->bytes, bytes)) {
            nearest = link;
            least = apart;
        }
    }
    q8_block *block = nearest ? *nearest : NULL;
    if (block) {
        *nearest = block->next;
        budget->spare_bytes -= block->bytes;
    }
    unlock_spares(budget);
    if (least)
        limit_spares(budget, room_for_spares(budget));
    return block;
}

static void keep_spare(q8_budget *budget, q8_block *block)
{
    lock_spares(budget);
    block->next = budget->spares;
    budget->spares = block;
    unlock_spares(budget);
    limit_spares(budget, room_for_spares(budget));
}

/* Huge pages spare a GEMM its TLB misses, but only aligned ranges get them. */
static q8_block *map_block(size_t bytes)
{
    const size_t slack = bytes >= HUGE_PAGE_BYTES ? HUGE_PAGE_BYTES : 0;
    char *start =
        mmap(NULL, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return NULL;
    if (slack) {
        const size_t before = -(uintptr_t)start % HUGE_PAGE_BYTES;
        if (before)
            munmap(start, before);
        start += before;
        munmap(start + bytes, slack - before);
        madvise(start, bytes, MADV_HUGEPAGE);
    }
    return (q8_block *)start;
}

/* Resizing a spare keeps its pages, which costs far less than faulting in new ones. */
static q8_block *obtain_mapped(q8_budget *budget, size_t bytes)
{
    q8_block *spare = budget ? take_spare(budget, bytes) : NULL;
    if (!spare)
        return map_block(bytes);
    if (spare->bytes == bytes)
        return spare;
    q8_block *block = mremap(spare, spare->bytes, bytes, MREMAP_MAYMOVE);
    if (block != MAP_FAILED)
        return block;
    munmap(spare, spare->bytes);
    return map_block(bytes);
}

static bool is_mapped(size_t bytes)
{
    return !SEPARATE_BLOCKS && bytes >= MAPPED_FROM;
}

static q8_block *obtain_block(q8_budget *budget, size_t bytes)
{
    q8_block *block = NULL;
    void *heap = NULL;
    if (is_mapped(bytes)) {
        block = obtain_mapped(budget, bytes);
    } else if (SEPARATE_BLOCKS) {
        block = posix_memalign(&heap, Q8_ALIGNMENT, bytes) == 0 ? heap : NULL;
    } else if ((heap = malloc(bytes + Q8_ALIGNMENT))) { /* far quicker than posix_memalign */
        block = (q8_block *)((char *)heap + -(uintptr_t)heap % Q8_ALIGNMENT);
    }
    if (!block)
        return NULL;
    q8_unpoison(block, sizeof *block);
    *block = (q8_block){.bytes = bytes, .heap = heap};
    q8_poison(block->gap, bytes_after_header(block));
    return block;
}

static void refund(q8_arena *arena, size_t bytes)
{
    arena->used -= bytes;
    if (arena->budget)
        atomic_fetch_sub(&arena->budget->used, bytes);
}

q8_status q8_arena_check_limit(const q8_arena *arena, size_t bytes, q8_error *err)
{
    const size_t total = q8_size_add(arena->used, bytes);
    if (arena->limit && total > arena->limit)
        return q8_fail(err, Q8_ETOOLARGE, "this needs at least %zu bytes of memory; %s is %zu",
                       total, arena->limit_name, arena->limit);
    if (total > SIZE_MAX / 4)
        return q8_fail(err, Q8_ETOOLARGE, "this needs more memory than can be addressed");
    return Q8_OK;
}

static q8_status charge(q8_arena *arena, size_t bytes, q8_error *err)
{
    Q8_TRY(q8_arena_check_limit(arena, bytes, err));
    q8_budget *budget = arena->budget;
    size_t used = budget ? atomic_load(&budget->used) : 0;
    while (budget) {
        if (used + bytes > budget->limit) {
            q8_error_set(err, budget->exhausted,
                         "no room for %zu more bytes: %zu are in use and %s is %zu", bytes, used,
                         budget->limit_name, budget->limit);
            return q8_failure(err);
        }
        if (atomic_compare_exchange_weak(&budget->used, &used, used + bytes))
            break;
    }
    arena->used += bytes;
    return Q8_OK;
}

static void *out_of_memory(size_t size, q8_error *err)
{
    q8_error_set(err, Q8_ENOMEM, "out of memory: could not allocate %zu bytes", size);
    return NULL;
}

size_t q8_block_bytes(size_t size)
{
    const size_t bytes = q8_size_add(size, sizeof(q8_block));
    return is_mapped(bytes) ? q8_round_up(bytes, MAPPING_UNIT) : bytes;
}

static q8_block *add_block(q8_arena *arena, size_t payload, q8_error *err)
{
    const size_t bytes = q8_block_bytes(payload);
    if (charge(arena, bytes, err) != Q8_OK)
        return NULL;
    q8_block *block = obtain_block(arena->budget, bytes);
    if (!block) {
        refund(arena, bytes);
        return out_of_memory(bytes, err);
    }
    block->next = arena->blocks;
    arena->blocks = block;
    return block;
}

static void free_block(q8_arena *arena, q8_block *block)
{
    refund(arena, block->bytes);
    if (!block->heap && !(arena->budget && block->bytes <= arena->budget->spare_limit)) {
        munmap(block, block->bytes);
        return;
    }
    q8_mark_released(block->gap, bytes_after_header(block));
    if (block->heap)
        free(block->heap);
    else
        keep_spare(arena->budget, block);
}

static bool is_made_to_fail(void)
{
    return q8_allocation_fails && q8_allocation_fails();
}

void *q8_alloc_alone(q8_arena *arena, size_t size, q8_error *err)
{
    if (is_made_to_fail())
        return out_of_memory(size, err);
    q8_block *block = add_block(arena, size, err);
    if (!block)
        return NULL;
    q8_mark_fresh(block + 1, size);
    return block + 1;
}

void *q8_alloc(q8_arena *arena, size_t size, q8_error *err)
{
    if (SEPARATE_BLOCKS || size >= OWN_BLOCK_FROM)
        return q8_alloc_alone(arena, size, err);
    if (is_made_to_fail())
        return out_of_memory(size, err);
    size_t padding = -(uintptr_t)arena->next & (size >= Q8_ALIGNMENT ? Q8_ALIGNMENT - 1 : 15);
    if (!arena->next || padding + size >= (size_t)(arena->end - arena->next)) {
        q8_block *block = add_block(arena, SHARED_BLOCK_BYTES - sizeof *block, err);
        if (!block)
            return NULL;
        block->is_shared = true;
        arena->next = (char *)(block + 1);
        arena->end = (char *)block + SHARED_BLOCK_BYTES;
        padding = 0;
    }
    char *start = arena->next + padding;
    arena->next = start + size;
    q8_mark_fresh(start, size);
    return start;
}

void *q8_alloc_zeroed(q8_arena *arena, size_t count, size_t size, q8_error *err)
{
    void *memory = q8_alloc(arena, q8_size_mul(count, size), err);
    return memory ? memset(memory, 0, count * size) : NULL;
}

void *q8_copy(q8_arena *arena, const void *bytes, size_t size, q8_error *err)
{
    char *copy = q8_alloc(arena, q8_size_add(size, 1), err);
    if (!copy)
        return NULL;
    if (size)
        memcpy(copy, bytes, size);
    copy[size] = '\0';
    return copy;
}

char *q8_sprintf(q8_arena *arena, q8_error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    const size_t size = (size_t)vsnprintf(NULL, 0, format, args) + 1;
    va_end(args);
    char *text = q8_alloc(arena, size, err);
    if (!text)
        return NULL;
    va_start(args, format);
    vsnprintf(text, size, format, args);
    va_end(args);
    return text;
}

/* The link to the block that holds just this allocation, or NULL. */
static q8_block **find_own_block(q8_arena *arena, const void *allocation)
{
    for (q8_block **link = &arena->blocks; allocation && *link; link = &(*link)->next) {
        if (*link + 1 == allocation && !(*link)->is_shared)
            return link;
    }
    return NULL;
}

void q8_drop(q8_arena *arena, const void *allocation)
{
    q8_block **link = find_own_block(arena, allocation);
    if (!link)
        return;
    q8_block *block = *link;
    *link = block->next;
    free_block(arena, block);
}

/* Unlike a copy, this is quick, and needs room only for the difference. */
static void *remap_block(q8_arena *arena, q8_block **link, size_t kept, size_t size, q8_error *err)
{
    const size_t old_bytes = (*link)->bytes;
    const size_t bytes = q8_round_up(q8_size_add(size, sizeof(q8_block)), MAPPING_UNIT);
    const size_t growth = bytes - q8_min(bytes, old_bytes);
    if (charge(arena, growth, err) != Q8_OK)
        return NULL;
    if (arena->budget)
        limit_spares(arena->budget, room_for_spares(arena->budget));
    q8_block *block =
        is_made_to_fail() ? MAP_FAILED : mremap(*link, old_bytes, bytes, MREMAP_MAYMOVE);
    if (block == MAP_FAILED) {
        refund(arena, growth);
        return out_of_memory(size, err);
    }
    refund(arena, old_bytes + growth - bytes);
    block->bytes = bytes;
    *link = block;
    q8_mark_fresh((char *)(block + 1) + kept, size - kept);
    return block + 1;
}

void *q8_resize(q8_arena *arena, void *allocation, size_t kept, size_t size, q8_error *err)
{
    q8_block **link = kept > MAX_COPIED_BYTES ? find_own_block(arena, allocation) : NULL;
    if (link && !(*link)->heap)
        return remap_block(arena, link, kept, size, err);
    void *resized = q8_alloc(arena, size, err);
    if (resized && allocation) {
        memcpy(resized, allocation, kept);
        q8_drop(arena, allocation);
    }
    return resized;
}

void *q8_grow(q8_arena *arena, void *items, size_t count, size_t *capacity, size_t size,
              q8_error *err)
{
    if (count < *capacity)
        return items;
    const size_t larger = q8_max(2 * count, 2); /* limits on lists are powers of two too */
    void *resized = q8_resize(arena, items, count * size, q8_size_mul(larger, size), err);
    if (resized)
        *capacity = larger;
    return resized;
}

q8_status q8_arena_join_budget(q8_arena *arena, q8_budget *budget, q8_error *err)
{
    Q8_TRY(charge(&(q8_arena){.budget = budget}, arena->used, err));
    arena->budget = budget;
    return Q8_OK;
}

void q8_arena_overdraw_budget(q8_arena *arena, q8_budget *budget)
{
    atomic_fetch_add(&budget->used, arena->used);
    arena->budget = budget;
}

q8_arena *q8_arena_inner(q8_arena *arena, q8_error *err)
{
    if (!arena->inner && !(arena->inner = q8_alloc_zeroed(arena, 1, sizeof *arena, err)))
        return NULL;
    arena->inner->budget = arena->budget;
    arena->inner->limit =
        arena->limit ? q8_max(arena->limit - q8_min(arena->used, arena->limit), 1) : 0;
    arena->inner->limit_name = arena->limit_name;
    return arena->inner;
}

// NOLINTNEXTLINE(misc-no-recursion): inner arenas are not nested deeply
void q8_arena_release(q8_arena *arena)
{
    if (arena->inner)
        q8_arena_release(arena->inner);
    arena->inner = NULL;
    /* The arena may itself lie in one of its blocks. */
    q8_arena old = *arena;
    arena->used = 0;
    arena->blocks = NULL;
    arena->next = arena->end = NULL;
    for (q8_block *block = old.blocks, *next; block; block = next) {
        next = block->next;
        free_block(&old, block);
    }
}
