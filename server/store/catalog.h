/* The models by name. Only the loop thread may use it, except through q8_catalog_retain(). */
#pragma once

#include <uv.h>

#include "proto/model/model.h"
#include "server/base/list.h"
#include "server/base/usage.h"

typedef struct {
    char name[Q8_MAX_MODEL_NAME + 1];
    q8_model *model; /* NULL while it is unloaded */
    size_t version;
    char checksum[Q8_CHECKSUM_DIGITS + 1];
    bool is_read_only;    /* it comes from --models */
    bool is_from_json;    /* of a file that a scan would skip if it were no model */
    bool is_from_onnx;    /* likewise, an ONNX file that could have been skipped */
    uint64_t fingerprint; /* of the files it was loaded from, or 0 */
    q8_usage *usage;      /* of all its versions, or NULL */
    q8_link task_link;    /* while it has a text model */
    q8_arena arena;       /* holds the entry */
} q8_entry;

typedef struct {
    q8_entry **entries; /* sorted by name */
    size_t count, capacity;
    q8_list by_task[Q8_TASK_CLASSIFY + 1]; /* the entries that have a text model */
    q8_entry *spare;                       /* for the next new name, or NULL */
    q8_arena arena;
    uv_mutex_t lock; /* held to change the catalog, and by other threads to read it */
} q8_catalog;

void q8_catalog_init(q8_catalog *catalog);
void q8_catalog_free(q8_catalog *catalog);

/** NULL if there is no such name. */
q8_entry *q8_catalog_find(const q8_catalog *catalog, const char *name);

/** The position of the first entry whose name comes after `name`. */
size_t q8_catalog_position_after(const q8_catalog *catalog, const char *name);

/** A new reference to a loaded model, or NULL; `context` is the catalog. For any thread. */
q8_model *q8_catalog_retain(void *context, const char *name);

/** Makes room, so that the next q8_catalog_put() cannot fail. */
q8_status q8_catalog_reserve(q8_catalog *catalog, q8_error *err);

/** Serves `model`, which no other thread knows yet, as the next version of `name`. */
q8_entry *q8_catalog_put(q8_catalog *catalog, const char *name, q8_model *model);

/** Takes the model out of service, but remembers its name. */
void q8_catalog_unload(q8_catalog *catalog, q8_entry *entry);

void q8_catalog_remove(q8_catalog *catalog, q8_entry *entry);
