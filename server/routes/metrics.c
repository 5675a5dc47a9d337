/* /metrics, in Prometheus's text format. */
#include <inttypes.h>

#include "server/http/headers.h"
#include "server/http/listing.h"
#include "server/routes/handlers.h"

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

typedef struct usage_family usage_family;

struct usage_family {
    const char *name, *type, *help;
    void (*write)(q8_output *out, const usage_family *family, const char *model,
                  const q8_usage *usage);

    size_t offset; /* of its value in a q8_usage */

    /* Of a histogram. */
    const uint64_t *bounds;
    double per_unit;
};

static void write_requests(q8_output *out, const usage_family *family, const char *model,
                           const q8_usage *usage)
{
    for (const q8_request_count *c = usage->requests; c; c = c->next) {
        q8_output_text(out, family->name);
        write_label(out, "{", "model", model);
        write_label(out, ",", "method", c->method ? c->method : "other");
        write_label(out, ",", "route", c->pattern ? c->pattern : "other");
        q8_output_printf(out, ",status=\"%u\"} %" PRIu64 "\n", c->status, c->count);
    }
}

/* A model's name needs no escapes. */
static void begin_sample(q8_output *out, const char *name, const char *suffix, const char *model)
{
    q8_output_text(out, name);
    q8_output_text(out, suffix);
    q8_output_text(out, "{model=\"");
    q8_output_text(out, model);
    q8_output_text(out, "\"");
}

static void write_histogram(q8_output *out, const usage_family *family, const char *model,
                            const q8_usage *usage)
{
    const q8_histogram *histogram = (const void *)((const char *)usage + family->offset);
    if (!histogram->total.count)
        return;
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

/* Only a model that has run on tokens has these counters. */
static void write_text_counter(q8_output *out, const usage_family *family, const char *model,
                               const q8_usage *usage)
{
    const uint64_t *count = (const void *)((const char *)usage + family->offset);
    if (!usage->tokens)
        return;
    begin_sample(out, family->name, "", model);
    q8_output_printf(out, "} %" PRIu64 "\n", *count);
}

// clang-format off
static const usage_family requests = {
    "q8d_requests_total", "counter", "Requests that have ended.", .write = write_requests};
static const usage_family call_times = {
    "q8d_call_duration_seconds", "histogram",
    "Time of successful calls, from their headers to the end of their reply.",
    write_histogram, offsetof(q8_usage, duration_ns), q8_time_bounds, 1e9};
static const usage_family queue_times = {
    "q8d_queue_duration_seconds", "histogram", "Time that successful calls waited for a thread.",
    write_histogram, offsetof(q8_usage, queue_ns), q8_time_bounds, 1e9};
static const usage_family compute_times = {
    "q8d_compute_duration_seconds", "histogram",
    "Time that successful calls took to decode, run and encode.",
    write_histogram, offsetof(q8_usage, compute_ns), q8_time_bounds, 1e9};
static const usage_family batch_rows = {
    "q8d_batch_rows", "histogram", "Rows in each run of a model, after merging.",
    write_histogram, offsetof(q8_usage, batch_rows), q8_row_bounds, 1};
static const usage_family tokens = {
    "q8d_tokens_total", "counter", "Tokens that successful calls of a text model ran on.",
    write_text_counter, .offset = offsetof(q8_usage, tokens)};
static const usage_family truncations = {
    "q8d_truncated_inputs_total", "counter", "Texts of successful calls that were cut to max_tokens.",
    write_text_counter, .offset = offsetof(q8_usage, truncated_texts)};
// clang-format on

/* What belongs to no model comes first, with an empty name. */
static void begin_usage(q8_listing *listing)
{
    const usage_family *family = listing->section->context;
    q8_output *out = &listing->piece->body;
    begin_family(out, family->name, family->type, family->help);
    if (listing->http->usage)
        family->write(out, family, "", listing->http->usage);
}

static void list_usage(q8_listing *listing, const q8_entry *entry)
{
    const usage_family *family = listing->section->context;
    if (entry->usage)
        family->write(&listing->piece->body, family, entry->name, entry->usage);
}

static const char model_memory[] = "q8d_model_memory_bytes";

static void begin_memory(q8_listing *listing)
{
    begin_family(&listing->piece->body, model_memory, "gauge", "Memory of each model in service.");
}

static void list_memory(q8_listing *listing, const q8_entry *entry)
{
    if (!entry->model)
        return;
    begin_sample(&listing->piece->body, model_memory, "", entry->name);
    q8_output_printf(&listing->piece->body, "} %zu\n", entry->model->arena.used);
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
        {"q8d_connections", "", (double)q8_http_open_connections(http), "gauge", "Open connections."},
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

static void write_totals(q8_listing *listing)
{
    write_server(&listing->piece->body, listing->http);
    write_process(&listing->piece->body, listing->http);
}

q8_status q8_get_metrics(q8_request *request, q8_error *err)
{
    static const q8_section sections[] = {
        {.begin = begin_usage, list_usage, &requests},
        {.begin = begin_usage, list_usage, &call_times},
        {.begin = begin_usage, list_usage, &queue_times},
        {.begin = begin_usage, list_usage, &compute_times},
        {.begin = begin_usage, list_usage, &batch_rows},
        {.begin = begin_usage, list_usage, &tokens},
        {.begin = begin_usage, list_usage, &truncations},
        {.begin = begin_memory, list_memory},
        {.begin = write_totals},
    };
    request->reply.content_type = "text/plain; version=0.0.4; charset=utf-8";
    request->wants_gzip = q8_accepts_gzip(request);
    Q8_TRY(q8_reply_header(&request->reply, MHD_HTTP_HEADER_VARY, MHD_HTTP_HEADER_ACCEPT_ENCODING,
                           err));
    return q8_listing_start(request, sections, Q8_LENGTH(sections), err);
}
