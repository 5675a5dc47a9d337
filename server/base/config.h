/* The settings of `q8d serve`. The table in cli/serve.c says what each means. */
#pragma once

#include "proto/base/value.h"

/** The value of a numeric setting whose default depends on the machine or on other settings. */
#define Q8_AUTO SIZE_MAX

typedef struct {
    const char *host;
    size_t port;
    q8_strings models;
    int precision; /* or Q8_USUAL_PRECISION */
    const char *state_dir;
    size_t threads;
    const char *isa;
    size_t max_batch_rows;

    size_t max_body, max_json, max_upload;
    size_t max_call_memory, max_call_work;
    size_t max_request_memory, max_model_memory;
    size_t max_queue, max_connections;
    size_t header_timeout_ms, idle_timeout_ms, request_timeout_ms, shutdown_delay_ms;

    const char *api_key_file, *admin_key_file;
    bool open_writes;
    q8_strings cors_origins;
    const char *tls_cert, *tls_key;

    int log_format;
    bool access_log;
} q8_config;
