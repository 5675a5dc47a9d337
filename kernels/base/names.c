#include "kernels/base/names.h"

#include <string.h>

/* FNV-1a. The table's address seeds it, so that a client cannot prepare names that collide. */
static q8_name_entry *find_entry(const q8_names *names, const char *name)
{
    uint64_t hash = (uintptr_t)names->entries;
    for (const char *c = name; *c; c++)
        hash = (hash ^ (unsigned char)*c) * 0x100000001B3U;
    hash = (hash ^ hash >> 32) * 0x9E3779B97F4A7C15U >> 32;
    for (;; hash++) {
        q8_name_entry *entry = &names->entries[hash & (names->capacity - 1)];
        if (!entry->name || strcmp(entry->name, name) == 0)
            return entry;
    }
}

size_t q8_names_get(const q8_names *names, const char *name)
{
    const q8_name_entry *entry = names->count ? find_entry(names, name) : NULL;
    return entry && entry->name ? entry->value : Q8_NONE;
}

static q8_status grow(q8_names *names, q8_error *err)
{
    q8_names larger = *names;
    larger.capacity = q8_max(16, 2 * names->capacity);
    larger.entries = q8_alloc_zeroed(names->arena, larger.capacity, sizeof *larger.entries, err);
    Q8_TRY_ALLOC(larger.entries, err);
    for (size_t i = 0; i < names->capacity; i++) {
        if (names->entries[i].name)
            *find_entry(&larger, names->entries[i].name) = names->entries[i];
    }
    q8_drop(names->arena, names->entries);
    *names = larger;
    return Q8_OK;
}

q8_status q8_names_set(q8_names *names, const char *name, size_t value, q8_error *err)
{
    if (2 * names->count >= names->capacity)
        Q8_TRY(grow(names, err));
    q8_name_entry *entry = find_entry(names, name);
    names->count += !entry->name;
    *entry = (q8_name_entry){name, value};
    return Q8_OK;
}
