/* q8d serve: its flags, and the defaults that depend on the machine. */
#include <sys/resource.h>

#include "server/base/log.h"
#include "server/base/machine.h"
#include "server/cli/flags.h"
#include "server/cli/server.h"
#include "server/http/cors.h"

enum {
    MAX_THREADS = 1023, /* libuv's pool holds one more */
    OTHER_FILES = 256,  /* descriptors that are not connections within the limit */
    USUAL_CONNECTIONS = 4096,
    /* A connection takes up to 64 KiB outside the budgets, and all may have an eighth of memory. */
    MEMORY_PER_CONNECTION = 8 * (64 << 10),
    DAY_MS = 86400000,
};

#define FIELD(name) offsetof(q8_config, name)

static const q8_flag flags[] = {
    {"host", Q8_FLAG_TEXT, FIELD(host), "ADDRESS", "127.0.0.1", .help = "Where to listen"},
    {"port", Q8_FLAG_COUNT, FIELD(port), "N", "8000", "The port; 0 picks a free one", .max = 65535},
    {"models", Q8_FLAG_PATHS, FIELD(models), "[NAME=]PATH", NULL,
     .help = "A model file or a directory of them, never written; may be repeated"},
    {"precision", Q8_FLAG_WORD, FIELD(precision), "WORD", "auto",
     "int8, rotated or float32, for the float weights under --models", .words = q8_precision_words},
    {"state-dir", Q8_FLAG_TEXT, FIELD(state_dir), "DIR", NULL,
     .help = "Keep uploads here; without it they live in memory only"},
    {"threads", Q8_FLAG_COUNT, FIELD(threads), "N", "auto",
     "Compute threads; auto is the CPUs allowed", .min = 1, .max = MAX_THREADS},
    {"isa", Q8_FLAG_TEXT, FIELD(isa), "NAME", NULL,
     .help = "Use this instruction set, not the best; see 'q8d info'"},
    {"max-batch-rows", Q8_FLAG_COUNT, FIELD(max_batch_rows), "N", "64",
     "Rows of waiting requests merged into one product; 1 turns merging off", .min = 1},
    {"max-body", Q8_FLAG_SIZE, FIELD(max_body), "SIZE", "256M", "Largest binary request", .min = 1},
    {"max-json", Q8_FLAG_SIZE, FIELD(max_json), "SIZE", "64M", "Largest JSON body", .min = 1},
    {"max-upload", Q8_FLAG_SIZE, FIELD(max_upload), "SIZE", "2G", "Largest binary PUT", .min = 1},
    {"max-call-memory", Q8_FLAG_SIZE, FIELD(max_call_memory), "SIZE", "1G",
     "All tensors of one call, with its reply", .min = 1},
    {"max-call-work", Q8_FLAG_COUNT, FIELD(max_call_work), "N", "1e12",
     "Multiply-adds plus elements of one call", .min = 1},
    {"max-request-memory", Q8_FLAG_SIZE, FIELD(max_request_memory), "SIZE", "auto",
     "All requests under way; auto is a quarter of the memory allowed", .min = 64 << 10},
    {"max-model-memory", Q8_FLAG_SIZE, FIELD(max_model_memory), "SIZE", "auto",
     "All models and binary uploads; auto is half of the memory allowed", .min = 1},
    {"max-queue", Q8_FLAG_COUNT, FIELD(max_queue), "N", "1024",
     .help = "Requests that may wait for a thread"},
    {"max-connections", Q8_FLAG_COUNT, FIELD(max_connections), "N", "auto",
     "Past this, the longest-idle is closed; auto is 4096, or fewer under 2G of memory", .min = 1,
     .max = 1 << 20},
    {"header-timeout", Q8_FLAG_SECONDS, FIELD(header_timeout_ms), "TIME", "10s",
     "For a request's headers", .min = 1, .max = DAY_MS},
    {"idle-timeout", Q8_FLAG_SECONDS, FIELD(idle_timeout_ms), "TIME", "75s",
     "For a connection on which nothing moves", .min = 1, .max = DAY_MS},
    {"request-timeout", Q8_FLAG_SECONDS, FIELD(request_timeout_ms), "TIME", "300s",
     "For a request's body, work and reply together", .min = 1, .max = DAY_MS},
    {"shutdown-delay", Q8_FLAG_SECONDS, FIELD(shutdown_delay_ms), "TIME", "auto",
     "Keep serving this long after SIGTERM; auto is 5s, or 0 on loopback", .max = DAY_MS},
    {"api-key-file", Q8_FLAG_TEXT, FIELD(api_key_file), "FILE", NULL,
     .help = "Require one of its keys, one to a line, for all but health and /ui"},
    {"admin-key-file", Q8_FLAG_TEXT, FIELD(admin_key_file), "FILE", NULL,
     .help = "Require one of its keys to change models"},
    {"open-writes", Q8_FLAG_SWITCH, FIELD(open_writes),
     .help = "With no admin key, let remote clients change models too"},
    {"cors-origin", Q8_FLAG_LIST, FIELD(cors_origins), "ORIGIN", NULL,
     .help = "Let this site's pages call the computing routes; may be repeated"},
    {"tls-cert", Q8_FLAG_TEXT, FIELD(tls_cert), "FILE", NULL,
     .help = "Serve HTTPS with this PEM certificate chain"},
    {"tls-key", Q8_FLAG_TEXT, FIELD(tls_key), "FILE", NULL, .help = "Its PEM private key"},
    {"log-format", Q8_FLAG_WORD, FIELD(log_format), "FORMAT", "text", "text or json",
     .words = q8_log_format_words},
    {"access-log", Q8_FLAG_SWITCH, FIELD(access_log), .help = "Log a line for each request"},
    {0},
};

static void fit_descriptor_limit(q8_config *config)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
        return;
    const size_t wanted = config->max_connections + OTHER_FILES;
    limit.rlim_cur = q8_max(limit.rlim_cur, q8_min(wanted, limit.rlim_max));
    setrlimit(RLIMIT_NOFILE, &limit);
    if (limit.rlim_cur >= wanted)
        return;
    config->max_connections = limit.rlim_cur - q8_min(OTHER_FILES, limit.rlim_cur * 3 / 4);
    q8_log(Q8_WARNING, "only %zu files may be open, so --max-connections is lowered to %zu",
           (size_t)limit.rlim_cur, config->max_connections);
}

static q8_status run_serve(void *settings, q8_strings operands, q8_error *err)
{
    (void)operands;
    q8_config *config = settings;
    q8_log_set_format((q8_log_format)config->log_format);
    q8_flags_warn_of_unknown_variables(&q8_command_serve);
    if (!config->tls_cert != !config->tls_key)
        return q8_fail(err, Q8_EMISSING, "--tls-cert and --tls-key go together");
    for (size_t i = 0; i < config->cors_origins.count; i++)
        Q8_TRY_IN(q8_cors_check_origin(config->cors_origins.items[i], err), err, "--cors-origin");
    const size_t memory = q8_allowed_memory();
    if (config->threads == Q8_AUTO)
        config->threads = q8_min(q8_allowed_cpus(), MAX_THREADS);
    if (config->max_request_memory == Q8_AUTO)
        config->max_request_memory = memory / 4;
    if (config->max_model_memory == Q8_AUTO)
        config->max_model_memory = memory / 2;
    if (config->max_connections == Q8_AUTO)
        config->max_connections =
            q8_min(USUAL_CONNECTIONS, q8_ceil_div(memory, MEMORY_PER_CONNECTION));
    fit_descriptor_limit(config);
    return q8_serve(config, err);
}

const q8_command q8_command_serve = {
    .name = "serve",
    .operands = "",
    .help = "Serve models and operators over HTTP.",
    .flags = flags,
    .settings_size = sizeof(q8_config),
    .reads_environment = true,
    .run = run_serve,
};
