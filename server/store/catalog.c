#include "server/store/catalog.h"

#include <stdio.h>
#include <string.h>

void q8_catalog_init(q8_catalog *catalog)
{
    *catalog = (q8_catalog){0};
    uv_mutex_init(&catalog->lock);
}

static void free_entry(q8_entry *entry)
{
    q8_model_release(entry->model);
    q8_usage_free(entry->usage);
    q8_arena_release(&entry->arena);
}

void q8_catalog_free(q8_catalog *catalog)
{
    for (size_t i = 0; i < catalog->count; i++)
        free_entry(catalog->entries[i]);
    if (catalog->spare)
        free_entry(catalog->spare);
    q8_arena_release(&catalog->arena);
    uv_mutex_destroy(&catalog->lock);
}

size_t q8_catalog_position_after(const q8_catalog *catalog, const char *name)
{
    size_t low = 0;
    for (size_t high = catalog->count; low < high;) {
        const size_t middle = low + (high - low) / 2;
        if (strcmp(catalog->entries[middle]->name, name) <= 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

q8_entry *q8_catalog_find(const q8_catalog *catalog, const char *name)
{
    const size_t after = q8_catalog_position_after(catalog, name);
    q8_entry *entry = after ? catalog->entries[after - 1] : NULL;
    return entry && strcmp(entry->name, name) == 0 ? entry : NULL;
}

q8_model *q8_catalog_retain(void *context, const char *name)
{
    q8_catalog *catalog = context;
    uv_mutex_lock(&catalog->lock);
    const q8_entry *entry = q8_catalog_find(catalog, name);
    q8_model *model = entry ? q8_model_retain(entry->model) : NULL;
    uv_mutex_unlock(&catalog->lock);
    return model;
}

q8_status q8_catalog_reserve(q8_catalog *catalog, q8_error *err)
{
    if (!catalog->spare) {
        q8_arena arena = {0};
        catalog->spare = q8_alloc_alone(&arena, sizeof(q8_entry), err);
        Q8_TRY_ALLOC(catalog->spare, err);
        *catalog->spare = (q8_entry){.arena = arena};
    }
    uv_mutex_lock(&catalog->lock);
    q8_entry **entries = q8_grow(&catalog->arena, catalog->entries, catalog->count,
                                 &catalog->capacity, sizeof(q8_entry *), err);
    if (entries)
        catalog->entries = entries;
    uv_mutex_unlock(&catalog->lock);
    return entries ? Q8_OK : q8_failure(err);
}

static void swap_model(q8_catalog *catalog, q8_entry *entry, q8_model *model)
{
    q8_model *old = entry->model;
    if (old && old->text)
        q8_list_remove(&catalog->by_task[old->text->task], &entry->task_link);
    if (model && model->text)
        q8_list_append(&catalog->by_task[model->text->task], &entry->task_link);
    uv_mutex_lock(&catalog->lock);
    entry->model = q8_model_retain(model);
    uv_mutex_unlock(&catalog->lock);
    q8_model_release(old);
}

q8_entry *q8_catalog_put(q8_catalog *catalog, const char *name, q8_model *model)
{
    q8_entry *entry = q8_catalog_find(catalog, name);
    if (!entry) {
        const size_t at = q8_catalog_position_after(catalog, name);
        q8_entry **place = &catalog->entries[at];
        entry = catalog->spare;
        catalog->spare = NULL;
        snprintf(entry->name, sizeof entry->name, "%s", name);
        uv_mutex_lock(&catalog->lock);
        memmove(place + 1, place, (catalog->count++ - at) * sizeof(q8_entry *));
        *place = entry;
        uv_mutex_unlock(&catalog->lock);
    }
    memcpy(model->name, entry->name, sizeof model->name);
    memcpy(entry->checksum, model->checksum, sizeof entry->checksum);
    model->version = ++entry->version;
    swap_model(catalog, entry, model);
    return entry;
}

void q8_catalog_unload(q8_catalog *catalog, q8_entry *entry)
{
    swap_model(catalog, entry, NULL);
}

void q8_catalog_remove(q8_catalog *catalog, q8_entry *entry)
{
    const size_t after = q8_catalog_position_after(catalog, entry->name);
    q8_entry **rest = &catalog->entries[after];
    swap_model(catalog, entry, NULL);
    uv_mutex_lock(&catalog->lock);
    memmove(rest - 1, rest, (catalog->count-- - after) * sizeof(q8_entry *));
    uv_mutex_unlock(&catalog->lock);
    free_entry(entry);
}
