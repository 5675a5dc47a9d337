#include "server/store/store.h"

#include "server/base/log.h"
#include "server/disk/folder.h"

static q8_status check_state_dir_is_apart(const q8_store *store, q8_error *err)
{
    const char *path = store->config->state_dir;
    for (size_t i = 0; i < store->config->models.count; i++) {
        if (q8_is_same_file(path, store->locations[i].path))
            return q8_fail(err, Q8_ECONFLICT,
                           "--state-dir: '%s' is given to --models too, which is never written; "
                           "use one flag or the other",
                           path);
    }
    return Q8_OK;
}

static q8_status read_locations(q8_store *store, q8_error *err)
{
    const q8_strings arguments = store->config->models;
    store->locations = q8_alloc(&store->arena, arguments.count * sizeof *store->locations, err);
    Q8_TRY_ALLOC(store->locations, err);
    for (size_t i = 0; i < arguments.count; i++)
        Q8_TRY(q8_location_parse(&store->arena, arguments.items[i], &store->locations[i], err));
    return Q8_OK;
}

q8_status q8_store_open(q8_store *store, q8_error *err)
{
    q8_catalog_init(&store->catalog);
    store->state_dir = (q8_state_dir){store->config->state_dir, -1};
    Q8_TRY_IN(read_locations(store, err), err, "--models");
    if (!store->config->state_dir)
        return Q8_OK;
    Q8_TRY(check_state_dir_is_apart(store, err));
    Q8_TRY_IN(q8_state_dir_open(&store->state_dir, err), err, "--state-dir");
    return Q8_OK;
}

void q8_store_close(q8_store *store)
{
    q8_catalog_free(&store->catalog);
    q8_state_dir_close(&store->state_dir);
    q8_arena_release(&store->arena);
}

q8_status q8_store_check(const q8_store *store, q8_change *change, q8_error *err)
{
    const q8_entry *entry = q8_catalog_find(&store->catalog, change->name);
    if (!entry && change->kind != Q8_CHANGE_PUT)
        return q8_fail(err, Q8_ENOTFOUND, "there is no model '%s'", change->name);
    if (change->kind == Q8_CHANGE_UNLOAD) {
        if (entry->is_read_only || store->config->state_dir)
            return Q8_OK;
        return q8_fail(err, Q8_ECONFLICT,
                       "model '%s' has no file to load it from again; use DELETE /v1/models/%s to "
                       "discard it, or run with --state-dir",
                       change->name, change->name);
    }
    if (entry && entry->is_read_only)
        return q8_fail(err, Q8_ECONFLICT,
                       "model '%s' comes from --models, which is never written; change its file "
                       "and send SIGHUP, or use another name",
                       change->name);
    return change->check ? change->check(change, entry ? entry->checksum : NULL, err) : Q8_OK;
}

static q8_change *current_change(const q8_store *store)
{
    return Q8_OWNER(store->changes.first, q8_change, link);
}

q8_entry *q8_store_serve(q8_store *store, const char *name, q8_model *model, const char *path)
{
    const q8_entry *old = q8_catalog_find(&store->catalog, name);
    const bool was_runnable = old && old->model && old->model->outputs.count;
    q8_entry *entry = q8_catalog_put(&store->catalog, name, model);
    if (path)
        q8_log(Q8_INFO, "loaded model '%s', version %zu, from %s", name, entry->version, path);
    else
        q8_log(Q8_INFO, "stored model '%s', version %zu", name, entry->version);
    for (size_t i = 0; i < model->warnings.count; i++)
        q8_log(Q8_WARNING, "model '%s': %s", name, model->warnings.items[i]);
    if (was_runnable && !model->outputs.count)
        q8_log(
            Q8_WARNING,
            "model '%s' could be run, but is now a set of weights with no steps; was %s left out?",
            name, path ? "q8d convert --layers" : "?layers=");
    return entry;
}

static void commit(q8_store *store, q8_change *change)
{
    q8_catalog *catalog = &store->catalog;
    q8_entry *entry = q8_catalog_find(catalog, change->name);
    change->did_replace = entry;
    if (change->kind == Q8_CHANGE_PUT) {
        q8_store_serve(store, change->name, change->model, NULL);
    } else if (change->kind == Q8_CHANGE_DELETE) {
        q8_catalog_remove(catalog, entry);
        q8_log(Q8_INFO, "deleted model '%s'", change->name);
    } else {
        q8_catalog_unload(catalog, entry);
        q8_log(Q8_INFO, "unloaded model '%s'", change->name);
    }
}

/* An upload is unloaded only if its file is there to bring it back. */
static bool needs_state_dir(const q8_store *store, const q8_change *change)
{
    const q8_entry *entry = q8_catalog_find(&store->catalog, change->name);
    return store->config->state_dir &&
           (change->kind != Q8_CHANGE_UNLOAD || (entry->model && !entry->is_read_only));
}

static void write_to_disk(q8_disk_task *task)
{
    q8_store *store = Q8_OWNER(task, q8_store, disk_task);
    q8_change *change = store->being_written;
    if (check_state_dir_is_apart(store, &change->error) != Q8_OK)
        return;
    if (change->kind == Q8_CHANGE_UNLOAD)
        q8_state_dir_check_file(&store->state_dir, change->name, &change->error);
    else
        q8_state_dir_change(&store->state_dir, change->name, change->file, &change->error);
}

static void after_writing(q8_disk_task *task)
{
    q8_store *store = Q8_OWNER(task, q8_store, disk_task);
    q8_change *change = store->being_written;
    if (change->error.status == Q8_OK)
        commit(store, change);
    else
        q8_log(Q8_ERROR, "model '%s': %s", change->name, change->error.message);
    q8_store_finish(store);
}

static void start_change(q8_store *store, q8_change *change)
{
    change->queue = NULL;
    if (change->kind >= Q8_CHANGE_LOAD) {
        q8_store_scan(store, change);
    } else if (q8_store_check(store, change, &change->error) != Q8_OK ||
               q8_catalog_reserve(&store->catalog, &change->error) != Q8_OK) {
        q8_store_finish(store);
    } else if (needs_state_dir(store, change)) {
        store->being_written = change;
        store->disk_task = (q8_disk_task){.run = write_to_disk, .done = after_writing};
        q8_sched_submit_disk(store->sched, &store->disk_task);
    } else {
        commit(store, change);
        q8_store_finish(store);
    }
}

/* A change may end at once; looping here keeps a long queue of those from recursing. */
static void start_changes(q8_store *store)
{
    if (store->is_starting_changes)
        return;
    store->is_starting_changes = true;
    while (!store->is_busy && store->changes.first) {
        store->is_busy = true;
        start_change(store, current_change(store));
    }
    store->is_starting_changes = false;
}

void q8_store_finish(q8_store *store)
{
    q8_change *change = current_change(store);
    q8_list_remove(&store->changes, &change->link);
    store->is_busy = false;
    change->done(change);
    start_changes(store);
}

void q8_store_submit(q8_store *store, q8_change *change)
{
    change->queue = &store->changes;
    q8_list_append(change->queue, &change->link);
    if (change->is_cancelled)
        q8_change_cancel(change);
    else
        start_changes(store);
}

void q8_change_cancel(q8_change *change)
{
    change->is_cancelled = true;
    if (change->job)
        atomic_store(&change->job->is_cancelled, true);
    if (!change->queue)
        return;
    q8_list_remove(change->queue, &change->link);
    change->queue = NULL;
    q8_error_set(&change->error, Q8_ECANCELLED, "the change was dropped before its turn came");
    change->done(change);
}
