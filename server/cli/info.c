/* q8d info */
#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>

#include "kernels/isa/isa.h"
#include "proto/json/write.h"
#include "server/base/machine.h"
#include "server/cli/flags.h"

typedef struct {
    bool as_json;
} info_settings;

/* The model name, where Linux gives one; on Arm it gives only the architecture. */
static void read_cpu_name(char *name, size_t size)
{
    struct utsname system;
    snprintf(name, size, "%s", uname(&system) == 0 ? system.machine : "unknown");
    FILE *file = fopen("/proc/cpuinfo", "re");
    if (!file)
        return;
    char line[256];
    while (fgets(line, sizeof line, file)) {
        const char *value = strstr(line, ": ");
        if (value && strncmp(line, "model name", strlen("model name")) == 0) {
            snprintf(name, size, "%.*s", (int)strcspn(value + 2, "\n"), value + 2);
            break;
        }
    }
    fclose(file);
}

static q8_status run_info(void *context, q8_strings operands, q8_error *err)
{
    (void)operands;
    const info_settings *settings = context;
    char cpu[128];
    read_cpu_name(cpu, sizeof cpu);
    q8_arena arena = {0};
    q8_output out = {.arena = &arena};
    if (settings->as_json) {
        q8_json json = {.out = &out};
        q8_json_object(&json, NULL);
        q8_json_string(&json, "name", "q8d");
        q8_json_string(&json, "version", Q8_VERSION);
        q8_json_string(&json, "cpu", cpu);
        q8_json_integer(&json, "threads", (int64_t)q8_allowed_cpus());
        q8_json_integer(&json, "memory_bytes", (int64_t)q8_allowed_memory());
        q8_json_array(&json, "isas");
        for (int i = 0; q8_isa_usable(i); i++)
            q8_json_string(&json, NULL, q8_isa_usable(i)->name);
        q8_json_finish(&json, err);
    } else {
        q8_output_printf(&out, "q8d %s\ncpu:     %s\nthreads: %zu\nmemory:  %zu MiB\nisas:    ",
                         Q8_VERSION, cpu, q8_allowed_cpus(), q8_allowed_memory() >> 20);
        for (int i = 0; q8_isa_usable(i); i++)
            q8_output_printf(&out, "%s%s", q8_isa_usable(i)->name,
                             q8_isa_usable(i + 1) ? ", " : "\n");
    }
    const char *text = q8_output_join(&out, err);
    if (text)
        fputs(text, stdout);
    q8_arena_release(&arena);
    return text ? Q8_OK : q8_failure(err);
}

static const q8_flag flags[] = {
    {.name = "json", .offset = offsetof(info_settings, as_json), .help = "Print JSON"},
    {0},
};

const q8_command q8_command_info = {
    .name = "info",
    .operands = "",
    .help = "Show the version, the CPU and its usable instruction sets, best last.",
    .flags = flags,
    .settings_size = sizeof(info_settings),
    .run = run_info,
};
