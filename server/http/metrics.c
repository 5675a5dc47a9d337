/* /metrics, in Prometheus's text format. */
#include <inttypes.h>

#include "server/http/handlers.h"

static void begin_family(q8_output *out, const char *name, const char *type, const char *help)
{
    q8_output_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

/* `before` is "{" or ",". Without control characters, JSON's escapes are Prometheus's. */
static void write_label(q8_output *out, const char *before, const char *name, const char *value)
{
    q8_output_printf(out, "%s%s=", before, name);
    q8_output_json_string(out, value);
}

/* ---- By model ---- */

/* Index 0 is what belongs to no model, with an empty name; the catalog's entries follow. */
static const q8_usage *usage_at(const q8_http *http, size_t index, const char **model)
{
    const q8_entry *entry = index ? &http->store->catalog.entries[index - 1] : NULL;
    *model = entry ? entry->name : "";
    return entry ? entry->usage : http->usage;
}

static void write_requests(q8_output *out, const q8_http *http)
{
    static const char name[] = "q8d_requests_total";
    begin_family(out, name, "counter", "Requests that have ended.");
    for (size_t i = 0; i <= http->store->catalog.count; i++) {
        const char *model;
        const q8_usage *usage = usage_at(http, i, &model);
        for (const q8_request_count *c = usage ? usage->requests : NULL; c; c = c->next) {
            q8_output_text(out, name);
            write_label(out, "{", "model", model);
            write_label(out, ",", "method", c->method ? c->method : "other");
            write_label(out, ",", "route", c->pattern ? c->pattern : "other");
            q8_output_printf(out, ",status=\"%u\"} %" PRIu64 "\n", c->status, c->count);
        }
    }
}

typedef struct {
    const char *name;
    size_t offset; /* in a q8_usage */
    const uint64_t *bounds;
    double per_unit;
    const char *help;
} histogram_family;

static const histogram_family histograms[] = {
    {"q8d_call_duration_seconds", offsetof(q8_usage, duration_ns), q8_time_bounds, 1e9,
     "Time of successful calls, from their headers to the end of their reply."},
    {"q8d_queue_duration_seconds", offsetof(q8_usage, queue_ns), q8_time_bounds, 1e9,
     "Time that successful calls waited for a thread."},
    {"q8d_compute_duration_seconds", offsetof(q8_usage, compute_ns), q8_time_bounds, 1e9,
     "Time that successful calls took to decode, run and encode."},
    {"q8d_batch_rows", offsetof(q8_usage, batch_rows), q8_row_bounds, 1,
     "Rows in each run of a model, after merging."},
};

static void begin_sample(q8_output *out, const char *name, const char *suffix, const char *model)
{
    q8_output_text(out, name);
    q8_output_text(out, suffix);
    write_label(out, "{", "model", model);
}

static void write_histogram(q8_output *out, const histogram_family *family, const char *model,
                            const q8_histogram *histogram)
{
    uint64_t so_far = 0;
    for (size_t i = 0; i < Q8_BUCKETS; i++) {
        so_far += histogram->buckets[i];
        begin_sample(out, family->name, "_bucket", model);
        q8_output_printf(out, ",le=\"%g\"} %" PRIu64 "\n",
                         (double)family->bounds[i] / family->per_unit, so_far);
    }
    begin_sample(out, family->name, "_bucket", model);
    q8_output_printf(out, ",le=\"+Inf\"} %" PRIu64 "\n", histogram->total.count);
    begin_sample(out, family->name, "_sum", model);
    q8_output_printf(out, "} %.15g\n", (double)histogram->total.sum / family->per_unit);
    begin_sample(out, family->name, "_count", model);
    q8_output_printf(out, "} %" PRIu64 "\n", histogram->total.count);
}

static void write_histogram_family(q8_output *out, const q8_http *http,
                                   const histogram_family *family)
{
    begin_family(out, family->name, "histogram", family->help);
    for (size_t i = 0; i <= http->store->catalog.count; i++) {
        const char *model;
        const char *usage = (const char *)usage_at(http, i, &model);
        const q8_histogram *histogram = usage ? (const void *)(usage + family->offset) : NULL;
        if (histogram && histogram->total.count)
            write_histogram(out, family, model, histogram);
    }
}

static void write_models(q8_output *out, const q8_catalog *catalog)
{
    static const char name[] = "q8d_model_memory_bytes";
    begin_family(out, name, "gauge", "Memory of each model in service.");
    for (size_t i = 0; i < catalog->count; i++) {
        const q8_model *model = catalog->entries[i].model;
        if (model) {
            begin_sample(out, name, "", model->name);
            q8_output_printf(out, "} %zu\n", model->arena.used);
        }
    }
}

/* ---- Of the whole server ---- */

/* A sample without a `type` continues the family before it. */
typedef struct {
    const char *name, *labels;
    double value;
    const char *type, *help;
} sample;

static void write_samples(q8_output *out, const sample *samples, size_t count)
{
    for (const sample *s = samples; s < samples + count; s++) {
        if (s->type)
            begin_family(out, s->name, s->type, s->help);
        q8_output_printf(out, "%s%s %.15g\n", s->name, s->labels, s->value);
    }
}

static void write_server(q8_output *out, const q8_http *http)
{
    const q8_sched *sched = http->sched;
    const q8_outcomes files = http->store->file_loads;
    // clang-format off
    const sample samples[] = {
        {"q8d_threads", "", (double)sched->threads, "gauge", "Compute threads."},
        {"q8d_requests_in_flight", "", (double)http->request_count, "gauge",
         "Requests under way, this one included."},
        {"q8d_queue_depth", "", (double)(sched->job_count - q8_min(sched->job_count, sched->threads)),
         "gauge", "Jobs under way beyond one for each thread."},
        {"q8d_queue_limit", "", (double)sched->max_queue, "gauge", "The value of --max-queue."},
        {"q8d_connections", "", (double)http->connections.count, "gauge", "Open connections."},
        {"q8d_connections_limit", "", (double)http->config->max_connections, "gauge",
         "The value of --max-connections."},
        {"q8d_memory_used_bytes", "{budget=\"request\"}", (double)http->request_budget->used, "gauge",
         "Memory drawn from each budget."},
        {"q8d_memory_used_bytes", "{budget=\"model\"}", .value = (double)http->model_budget->used},
        {"q8d_memory_limit_bytes", "{budget=\"request\"}", (double)http->request_budget->limit, "gauge",
         "The values of --max-request-memory and --max-model-memory."},
        {"q8d_memory_limit_bytes", "{budget=\"model\"}", .value = (double)http->model_budget->limit},
        {"q8d_model_loads_total", "{source=\"file\",outcome=\"success\"}", (double)files.successes,
         "counter", "Attempts to put a model into service."},
        {"q8d_model_loads_total", "{source=\"file\",outcome=\"failure\"}",
         .value = (double)files.failures},
        {"q8d_model_loads_total", "{source=\"upload\",outcome=\"success\"}",
         .value = (double)http->uploads.successes},
        {"q8d_model_loads_total", "{source=\"upload\",outcome=\"failure\"}",
         .value = (double)http->uploads.failures},
        {"q8d_nonfinite_rows_total", "", (double)*http->runtime->engine.nonfinite_rows, "counter",
         "Rows that held NaN or an infinity when a layer quantized them."},
    };
    // clang-format on
    write_samples(out, samples, Q8_LENGTH(samples));
}

static double seconds_of(uv_timeval_t time)
{
    return (double)time.tv_sec + (double)time.tv_usec / 1e6;
}

static void write_process(q8_output *out, const q8_http *http)
{
    size_t resident = 0;
    uv_rusage_t usage = {0};
    uv_resident_set_memory(&resident);
    uv_getrusage(&usage);
    const sample samples[] = {
        {"process_resident_memory_bytes", "", (double)resident, "gauge", "Resident memory."},
        {"process_cpu_seconds_total", "", seconds_of(usage.ru_utime) + seconds_of(usage.ru_stime),
         "counter", "User and system CPU time."},
        {"process_start_time_seconds", "", (double)http->start_time, "gauge",
         "When the server started, since the Unix epoch."},
    };
    write_samples(out, samples, Q8_LENGTH(samples));
    begin_family(out, "q8d_build_info", "gauge", "The version, and the instruction set in use.");
    write_label(out, "q8d_build_info{", "version", Q8_VERSION);
    write_label(out, ",", "isa", http->runtime->engine.isa->name);
    q8_output_text(out, "} 1\n");
}

q8_status q8_get_metrics(q8_request *request, q8_error *err)
{
    (void)err;
    const q8_http *http = request->http;
    q8_output *out = &request->reply.body;
    request->reply.content_type = "text/plain; version=0.0.4; charset=utf-8";
    write_requests(out, http);
    for (size_t i = 0; i < Q8_LENGTH(histograms); i++)
        write_histogram_family(out, http, &histograms[i]);
    write_models(out, &http->store->catalog);
    write_server(out, http);
    write_process(out, http);
    return Q8_OK;
}
