/* Command lines, read by table. */
#pragma once

#include "server/base/config.h"

typedef enum {
    Q8_FLAG_SWITCH,  /* bool */
    Q8_FLAG_TEXT,    /* const char * */
    Q8_FLAG_PATHS,   /* q8_strings; it may be repeated, and a variable separates with ':' */
    Q8_FLAG_LIST,    /* the same, but a variable separates with ',' */
    Q8_FLAG_WORD,    /* int: one of `words`, or -1 for a default of "auto" */
    Q8_FLAG_COUNT,   /* size_t within [min, max] */
    Q8_FLAG_SIZE,    /* size_t: bytes, with a binary suffix */
    Q8_FLAG_SECONDS, /* size_t: kept as milliseconds */
} q8_flag_kind;

/** A table ends with a NULL name. */
typedef struct {
    const char *name; /* without dashes */
    q8_flag_kind kind;
    size_t offset;            /* of its field in the command's settings */
    const char *value_name;   /* for the help */
    const char *default_text; /* as a user would write it; for a number, "auto" gives Q8_AUTO */
    const char *help;
    size_t min, max; /* a `max` of 0 is no limit */
    const q8_word *words;
    char letter;    /* a short form, or 0 */
    bool is_single; /* repeating it is an error; otherwise the last value counts */
} q8_flag;

typedef struct {
    const char *name;
    const char *operands; /* for the help: "[URL]" */
    const char *help;
    const q8_flag *flags;
    size_t settings_size;
    size_t max_operands;
    bool reads_environment; /* --some-flag defaults to Q8D_SOME_FLAG */
    /** A failure is printed, and the exit status is 1. */
    q8_status (*run)(void *settings, q8_strings operands, q8_error *err);
} q8_command;

extern const q8_command q8_command_serve, q8_command_convert, q8_command_info, q8_command_health;

/** Fills in zeroed `settings` from the defaults, the environment and a NULL-terminated `args`. */
q8_status q8_flags_parse(q8_arena *arena, const q8_command *command, char **args, void *settings,
                         q8_strings *operands, q8_error *err);

/** Logs each Q8D_ variable that is no flag of the command. */
void q8_flags_warn_of_unknown_variables(const q8_command *command);

void q8_flags_print_help(const q8_command *command);

/** The value of a flag's variable; NULL if it is unset, empty, or a link that Kubernetes set. */
const char *q8_flag_variable(const char *name);
