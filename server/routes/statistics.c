/* The statistics extension of the Open Inference Protocol, from the counters of /metrics. */
#include "proto/api/v2.h"
#include "server/http/listing.h"
#include "server/routes/handlers.h"

static const char opening[] = "{\"model_stats\": [";
static const char closing[] = "]}\n";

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
static void write_durations(q8_json *json, const q8_usage *usage)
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
    q8_json_object(json, "inference_stats");
    for (size_t i = 0; i < Q8_LENGTH(durations); i++) {
        q8_json_object(json, durations[i].name);
        q8_json_integer(json, "count", (int64_t)durations[i].tally.count);
        q8_json_integer(json, "ns", (int64_t)durations[i].tally.sum);
        q8_json_close(json);
    }
    q8_json_close(json);
}

static void write_entry(q8_output *out, const q8_entry *entry)
{
    static const q8_usage unused;
    const q8_usage *usage = entry->usage ? entry->usage : &unused;
    q8_json json = {.out = out};
    q8_json_object(&json, NULL);
    q8_json_string(&json, "name", entry->name);
    q8_v2_write_version(&json, "version", entry->version);
    q8_json_integer(&json, "last_inference", (int64_t)time_of_last_call(usage));
    q8_json_integer(&json, "inference_count", (int64_t)usage->rows);
    q8_json_integer(&json, "execution_count", (int64_t)usage->batch_rows.total.count);
    write_durations(&json, usage);
    q8_json_strings(&json, "batch_stats", NULL, 0);
    q8_json_close(&json);
}

static void list_entry(q8_listing *listing, const q8_entry *entry)
{
    if (entry->model)
        write_entry(q8_listing_item(listing), entry);
}

q8_status q8_get_all_statistics(q8_request *request, q8_error *err)
{
    static const q8_section sections[] = {{opening, .write_entry = list_entry}, {.text = closing}};
    q8_json_reply(request);
    return q8_listing_start(request, sections, Q8_LENGTH(sections), err);
}

q8_status q8_get_statistics(q8_request *request, q8_error *err)
{
    Q8_TRY(q8_find_model(request, err));
    request->reply_tag = Q8_NO_TAG; /* they change while the model does not */
    q8_output *out = q8_json_reply(request);
    q8_output_text(out, opening);
    write_entry(out, q8_catalog_find(&request->http->store->catalog, request->model->name));
    q8_output_text(out, closing);
    return Q8_OK;
}
