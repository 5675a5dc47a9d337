/* Loads models from disk: list the sources, then read, compile and serve each in turn. */
#include <string.h>

#include "proto/import/load.h"
#include "server/base/log.h"
#include "server/disk/source.h"
#include "server/store/store.h"

/* How long a walk over the sources or the catalog keeps requests waiting. */
enum { TURN_NS = 1000000 };

typedef struct scan scan;
typedef void scan_fn(scan *s);

struct scan {
    q8_store *store;
    q8_change *change;
    q8_arena arena; /* holds the scan and its sources */
    q8_sources sources;
    q8_names claimed; /* the names that sources have taken so far, to those sources */
    size_t next;      /* among the sources */
    q8_disk_task disk_task;
    scan_fn *after_pause;

    /* For finding the models whose files are gone. */
    q8_names offered;     /* each name that a source has, to its place in `offer_counts` */
    size_t *offer_counts; /* sources of that name that have not proved to be no model */
    size_t unchecked;     /* entries at the start of the catalog */
    scan_fn *after_removing;

    /* For the source being loaded. */
    q8_arena file_arena;
    q8_source_content content;
    q8_job job;
    q8_model *model;
};

static void load_next(scan *s);

static void end_scan(scan *s)
{
    q8_store *store = s->store;
    s->change->job = NULL;
    q8_arena_release(&s->arena);
    q8_store_finish(store);
}

/* ---- Letting requests in ---- */

static void do_nothing(q8_disk_task *task)
{
    (void)task;
}

static void resume(q8_disk_task *task)
{
    scan *s = Q8_OWNER(task, scan, disk_task);
    s->after_pause(s);
}

/* If the turn that began at `start_ns` is over, has `next` called after the loop's other work. */
static bool pause_if_due(scan *s, uint64_t start_ns, scan_fn *next)
{
    if (uv_hrtime() - start_ns < TURN_NS)
        return false;
    s->after_pause = next;
    s->disk_task = (q8_disk_task){.run = do_nothing, .done = resume};
    q8_sched_submit_disk(s->store->sched, &s->disk_task);
    return true;
}

/* ---- Models whose files are gone ---- */

static q8_status count_offers(scan *s, q8_error *err)
{
    s->offer_counts = q8_alloc_zeroed(&s->arena, s->sources.count, sizeof(size_t), err);
    Q8_TRY_ALLOC(s->offer_counts, err);
    for (size_t i = 0; i < s->sources.count; i++) {
        const char *name = s->sources.items[i].name;
        const size_t position = q8_min(q8_names_get(&s->offered, name), i);
        Q8_TRY(q8_names_set(&s->offered, name, position, err));
        s->offer_counts[position]++;
    }
    return Q8_OK;
}

static bool is_offered(const scan *s, const char *name)
{
    const size_t position = q8_names_get(&s->offered, name);
    return position != Q8_NONE && s->offer_counts[position];
}

/* No other change is made during a scan, so positions in the catalog outlast a pause. */
static void remove_next(scan *s)
{
    q8_catalog *catalog = &s->store->catalog;
    for (const uint64_t start = uv_hrtime(); s->unchecked;) {
        q8_entry *entry = catalog->entries[--s->unchecked];
        if (entry->is_read_only && !is_offered(s, entry->name)) {
            q8_log(Q8_INFO, "removed model '%s': its file is gone", entry->name);
            q8_catalog_remove(catalog, entry);
        }
        if (pause_if_due(s, start, remove_next))
            return;
    }
    s->after_removing(s);
}

static void remove_vanished(scan *s, scan_fn *next)
{
    s->unchecked = s->store->catalog.count;
    s->after_removing = next;
    remove_next(s);
}

/* ---- One source ---- */

static q8_status claim_name(scan *s, const q8_source *source, q8_error *err)
{
    Q8_TRY(q8_model_check_name(source->name, err));
    const size_t rival = q8_names_get(&s->claimed, source->name);
    if (rival != Q8_NONE)
        return q8_fail(err, Q8_ECONFLICT, "'%s' is a model of the same name",
                       s->sources.items[rival].path);
    const q8_entry *entry = q8_catalog_find(&s->store->catalog, source->name);
    if (entry && !entry->is_read_only && !source->is_stored)
        return q8_fail(err, Q8_ECONFLICT,
                       "an upload already has this name; rename the file or delete the upload%s",
                       s->store->config->state_dir ? ", or the next start will fail" : "");
    return q8_names_set(&s->claimed, source->name, (size_t)(source - s->sources.items), err);
}

static q8_status serve(scan *s, const q8_source *source, q8_error *err)
{
    q8_catalog *catalog = &s->store->catalog;
    Q8_TRY(claim_name(s, source, err));
    Q8_TRY(q8_catalog_reserve(catalog, err));
    q8_entry *entry = q8_catalog_find(catalog, source->name);
    /* A mistake in a folder must not take its model out of service. */
    const char *why = q8_model_why_no_texts(s->model);
    if (why && entry && entry->model && entry->model->text)
        return q8_fail(err, Q8_EFORMAT, "%.*s", (int)strlen(why) - 1, why);
    /* The same checksum is the same version, though its warnings may have changed. */
    if (entry && strcmp(entry->checksum, s->model->checksum) == 0)
        entry->version--;
    entry = q8_store_serve(s->store, source->name, s->model, source->path);
    entry->is_read_only = !source->is_stored;
    entry->is_from_json = source->is_optional;
    entry->is_from_onnx = source->is_onnx;
    entry->fingerprint = source->fingerprint;
    return Q8_OK;
}

static void report_failure(scan *s, const q8_source *source, q8_error *err)
{
    q8_error_prefix(err, "cannot load model '%s' from %s", source->name, source->path);
    if (s->change->kind != Q8_CHANGE_RESCAN) {
        s->change->error = *err;
        return;
    }
    const bool is_serving = q8_catalog_find(&s->store->catalog, source->name);
    q8_log(Q8_ERROR, "%s%s", err->message, is_serving ? "; the old version keeps serving" : "");
}

/* Older releases passed over ONNX files, so none may keep a server from starting. */
static void skip_onnx(scan *s, const q8_source *source, const char *reason)
{
    q8_log(Q8_WARNING, "skipped %s: %s", source->path, reason);
    s->offer_counts[q8_names_get(&s->offered, source->name)]--;
}

/* ONNX files come last, so by now all other sources of the name have proved to be models or not. */
static bool is_name_taken(const scan *s, const q8_source *onnx)
{
    const q8_entry *entry = q8_catalog_find(&s->store->catalog, onnx->name);
    return s->offer_counts[q8_names_get(&s->offered, onnx->name)] > 1 ||
           (entry && !entry->is_read_only);
}

static void after_loading(q8_job *job)
{
    scan *s = Q8_OWNER(job, scan, job);
    const q8_source *source = &s->sources.items[s->next++];
    const q8_entry *entry = q8_catalog_find(&s->store->catalog, source->name);
    /* JSON that was a model before is now a broken one. */
    const bool is_no_model = s->content.is_no_model && !q8_status_is_shortage(job->error.status) &&
                             !(entry && entry->is_from_json);
    const bool is_skipped = is_no_model || s->change->is_cancelled;
    s->offer_counts[q8_names_get(&s->offered, source->name)] -= is_skipped;
    const bool may_skip =
        source->is_onnx && s->change->kind != Q8_CHANGE_LOAD && !(entry && entry->is_from_onnx);
    if (!is_skipped && (job->error.status != Q8_OK || serve(s, source, &job->error) != Q8_OK)) {
        if (may_skip)
            skip_onnx(s, source, job->error.message);
        else
            report_failure(s, source, &job->error);
    }
    if (!is_skipped)
        q8_outcomes_add(&s->store->file_loads, job->error.status == Q8_OK);
    q8_model_release(s->model);
    q8_arena_release(&s->file_arena);
    load_next(s);
}

static q8_status load_model(void *context, q8_error *err)
{
    static const q8_value no_query = {.kind = Q8_VALUE_OBJECT};
    scan *s = context;
    Q8_TRY(q8_source_parse(&s->job.passes, &s->content, err));
    return q8_model_load(&s->job.passes, s->store->engine, s->store->budget, &s->content.body,
                         &no_query, s->store->config->precision, &s->model, err);
}

static void read_source(q8_disk_task *task)
{
    scan *s = Q8_OWNER(task, scan, disk_task);
    q8_source_read(&s->file_arena, &s->sources.items[s->next], &s->content, &s->job.error);
}

static void after_reading(q8_disk_task *task)
{
    scan *s = Q8_OWNER(task, scan, disk_task);
    if (s->job.error.status == Q8_OK &&
        q8_passes_then(&s->job.passes, load_model, s, &s->job.error) == Q8_OK)
        q8_sched_submit(s->store->sched, &s->job);
    else
        after_loading(&s->job);
}

/* ---- All of them ---- */

static bool needs_loading(const scan *s, const q8_source *source)
{
    const q8_entry *entry = q8_catalog_find(&s->store->catalog, source->name);
    switch (s->change->kind) {
    case Q8_CHANGE_LOAD:
        /* An upload hides a file of its name that came later. */
        return strcmp(source->name, s->change->name) == 0 &&
               (!entry || entry->is_read_only != source->is_stored);
    case Q8_CHANGE_RESCAN:
        return !entry || (entry->model && entry->fingerprint != source->fingerprint);
    default:
        return true;
    }
}

/* Loading an upload that lives in memory is a success with nothing to do. */
static void check_was_loaded(scan *s)
{
    q8_change *change = s->change;
    const q8_entry *entry = q8_catalog_find(&s->store->catalog, change->name);
    if (change->error.status == Q8_OK && !s->claimed.count &&
        !(entry && entry->model && !entry->is_read_only))
        q8_error_set(&change->error, Q8_ENOTFOUND,
                     "there is no file for model '%s' under --models or --state-dir", change->name);
}

/*
 * Uploads that fitted in the order they came must fit in any other, so at start-up a stored file
 * borrows the memory that no request uses yet.
 */
static q8_budget *file_budget(const scan *s, const q8_source *source)
{
    return source->is_stored && s->change->kind == Q8_CHANGE_LOAD_ALL ? NULL : s->store->budget;
}

static void load_next(scan *s)
{
    if (s->change->is_cancelled)
        q8_error_set(&s->change->error, Q8_ECANCELLED, "loading was given up");
    const uint64_t start = uv_hrtime();
    while (s->next < s->sources.count && s->change->error.status == Q8_OK) {
        const q8_source *source = &s->sources.items[s->next];
        const bool is_needed = needs_loading(s, source);
        if (is_needed && source->is_onnx && is_name_taken(s, source)) {
            skip_onnx(s, source, "another model has its name");
        } else if (is_needed) {
            s->model = NULL;
            s->file_arena.budget = file_budget(s, source);
            s->content = (q8_source_content){0};
            s->job = (q8_job){.passes.arena = &s->file_arena, .done = after_loading};
            s->disk_task = (q8_disk_task){.run = read_source, .done = after_reading};
            q8_sched_submit_disk(s->store->sched, &s->disk_task);
            return;
        }
        s->next++;
        if (pause_if_due(s, start, load_next))
            return;
    }
    if (s->change->kind == Q8_CHANGE_LOAD)
        check_was_loaded(s);
    /* Only now is it known which JSON files were no models. */
    if (s->change->kind == Q8_CHANGE_RESCAN && s->change->error.status == Q8_OK)
        remove_vanished(s, end_scan);
    else
        end_scan(s);
}

static q8_status add_all_sources(scan *s, q8_error *err)
{
    const q8_config *config = s->store->config;
    for (size_t i = 0; i < config->models.count; i++) {
        Q8_TRY_IN(q8_sources_add(&s->sources, &s->store->locations[i], err), err, "--models");
    }
    const q8_location stored = {.path = config->state_dir, .is_stored = true};
    if (stored.path && s->change->kind != Q8_CHANGE_RESCAN)
        Q8_TRY(q8_sources_add(&s->sources, &stored, err));
    Q8_TRY(q8_sources_put_onnx_last(&s->sources, err));
    return count_offers(s, err);
}

static void list_sources(q8_disk_task *task)
{
    scan *s = Q8_OWNER(task, scan, disk_task);
    add_all_sources(s, &s->change->error);
}

/* A file that is unchanged keeps its name against newcomers, unless it is ONNX. */
static void claim_unchanged(scan *s)
{
    for (const uint64_t start = uv_hrtime(); s->next < s->sources.count;) {
        const size_t index = s->next++;
        const q8_source *source = &s->sources.items[index];
        const q8_entry *entry = q8_catalog_find(&s->store->catalog, source->name);
        if (entry && entry->fingerprint == source->fingerprint && !source->is_onnx &&
            q8_names_set(&s->claimed, source->name, index, &s->change->error) != Q8_OK) {
            end_scan(s);
            return;
        }
        if (pause_if_due(s, start, claim_unchanged))
            return;
    }
    s->next = 0;
    remove_vanished(s, load_next);
}

static void after_listing(q8_disk_task *task)
{
    scan *s = Q8_OWNER(task, scan, disk_task);
    if (s->change->kind == Q8_CHANGE_RESCAN && s->change->error.status == Q8_OK)
        claim_unchanged(s);
    else
        load_next(s);
}

void q8_store_scan(q8_store *store, q8_change *change)
{
    q8_arena arena = {0};
    scan *s = q8_alloc(&arena, sizeof *s, &change->error);
    if (!s) {
        q8_store_finish(store);
        return;
    }
    *s = (scan){
        .store = store,
        .change = change,
        .arena = arena,
        .sources = {.arena = &s->arena, .state_dir = store->config->state_dir},
        .claimed.arena = &s->arena,
        .offered.arena = &s->arena,
        .disk_task = {.run = list_sources, .done = after_listing},
    };
    change->job = &s->job;
    q8_sched_submit_disk(store->sched, &s->disk_task);
}
