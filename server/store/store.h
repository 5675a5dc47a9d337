/* Changes to the catalog and its directories, one at a time and in order. For the loop thread. */
#pragma once

#include "server/base/config.h"
#include "server/disk/source.h"
#include "server/disk/state_dir.h"
#include "server/sched/sched.h"
#include "server/store/catalog.h"

typedef enum {
    Q8_CHANGE_PUT,
    Q8_CHANGE_DELETE,
    Q8_CHANGE_UNLOAD,
    Q8_CHANGE_LOAD,     /* reads one name from disk again */
    Q8_CHANGE_LOAD_ALL, /* at start-up: stops at the first failure */
    Q8_CHANGE_RESCAN,   /* follows what changed under --models, and logs failures */
} q8_change_kind;

/** Set the first part and zero the rest. */
typedef struct q8_change {
    q8_change_kind kind;
    const char *name;
    /** Optional: may refuse the change, given the checksum that the name has then, or NULL. */
    q8_status (*check)(struct q8_change *change, const char *checksum, q8_error *err);
    q8_model *model;                        /* to put; the store takes its own reference */
    const q8_chunk *file;                   /* its file, if there is a state directory */
    void (*done)(struct q8_change *change); /* called once, perhaps before submitting returns */

    q8_error error; /* Q8_OK unless the change failed */
    bool did_replace, is_cancelled;
    q8_list *queue; /* in which it waits for its turn, or NULL */
    q8_job *job;    /* that compiles its models, while it is being loaded */
    q8_link link;
} q8_change;

/** Set the first part, zero the rest, and call q8_store_open(). */
typedef struct {
    const q8_config *config;
    const q8_engine *engine;
    q8_sched *sched;
    q8_budget *budget;

    q8_arena arena;
    q8_location *locations; /* one for each of `config->models` */
    q8_catalog catalog;
    q8_outcomes file_loads;
    q8_state_dir state_dir; /* for disk tasks */
    q8_list changes;        /* the first is under way */
    bool is_busy, is_starting_changes;
    q8_disk_task disk_task;
    q8_change *being_written;
} q8_store;

/** Reads --models, and locks any state directory. Call q8_store_close() even after a failure. */
q8_status q8_store_open(q8_store *store, q8_error *err);
void q8_store_close(q8_store *store);

/** Whether the change could be made now, so that an upload can be refused before it is sent. */
q8_status q8_store_check(const q8_store *store, q8_change *change, q8_error *err);

void q8_store_submit(q8_store *store, q8_change *change);

/**
 * A change that still waits fails at once with Q8_ECANCELLED, and one that is loading from disk
 * does so soon. One that is being written runs its course.
 */
void q8_change_cancel(q8_change *change);

/* For scan.c, which does the changes that read from disk. */

void q8_store_scan(q8_store *store, q8_change *change);

/** Like q8_catalog_put(), and logs it with any warnings. `path` is NULL for an upload. */
q8_entry *q8_store_serve(q8_store *store, const char *name, q8_model *model, const char *path);

/** Ends the change under way. */
void q8_store_finish(q8_store *store);
