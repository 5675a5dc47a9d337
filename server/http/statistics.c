/* The statistics extension of the Open Inference Protocol, from the counters of /metrics. */
#include <inttypes.h>

#include "server/http/handlers.h"

/* In milliseconds since the Unix epoch. */
static uint64_t time_of_last_call(const q8_usage *usage)
{
    uv_timeval64_t now;
    if (!usage->last_call_ns || uv_gettimeofday(&now) != 0)
        return 0;
    const uint64_t now_us = (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_usec;
    return (now_us - (uv_hrtime() - usage->last_call_ns) / 1000) / 1000;
}

/* perf_analyzer reads all of these unchecked, and needs the three compute counts to be equal. */
static void write_durations(q8_output *out, const q8_usage *usage)
{
    const q8_tally compute = usage->compute_ns.total;
    const struct {
        const char *name;
        q8_tally tally;
    } durations[] = {
        {"success", usage->duration_ns.total},
        {"fail", usage->failures_ns},
        {"queue", usage->queue_ns.total},
        {"compute_input", {compute.count, 0}},
        {"compute_infer", compute},
        {"compute_output", {compute.count, 0}},
        {"cache_hit", {0, 0}},
        {"cache_miss", {0, 0}},
    };
    for (size_t i = 0; i < Q8_LENGTH(durations); i++)
        q8_output_printf(out, "%s\"%s\": {\"count\": %" PRIu64 ", \"ns\": %" PRIu64 "}",
                         i ? ", " : "", durations[i].name, durations[i].tally.count,
                         durations[i].tally.sum);
}

static void write_entry(q8_output *out, const q8_entry *entry)
{
    static const q8_usage unused;
    const q8_usage *usage = entry->usage ? entry->usage : &unused;
    q8_output_printf(out,
                     "{\"name\": \"%s\", \"version\": \"%zu\", \"last_inference\": %" PRIu64
                     ", \"inference_count\": %" PRIu64 ", \"execution_count\": %" PRIu64
                     ", \"inference_stats\": {",
                     entry->name, entry->version, time_of_last_call(usage), usage->rows,
                     usage->batch_rows.total.count);
    write_durations(out, usage);
    q8_output_text(out, "}, \"batch_stats\": []}");
}

static void write_statistics(q8_output *out, const q8_entry *entries, size_t count)
{
    q8_output_text(out, "{\"model_stats\": [");
    for (size_t i = 0, listed = 0; i < count; i++) {
        if (entries[i].model) {
            q8_output_text(out, listed++ ? ",\n" : "");
            write_entry(out, &entries[i]);
        }
    }
    q8_output_text(out, "]}\n");
}

q8_status q8_get_all_statistics(q8_request *request, q8_error *err)
{
    (void)err;
    const q8_catalog *catalog = &request->http->store->catalog;
    write_statistics(q8_json_reply(request), catalog->entries, catalog->count);
    return Q8_OK;
}

q8_status q8_get_statistics(q8_request *request, q8_error *err)
{
    Q8_TRY(q8_find_model_version(request, err));
    write_statistics(q8_json_reply(request),
                     q8_catalog_find(&request->http->store->catalog, request->model->name), 1);
    return Q8_OK;
}
