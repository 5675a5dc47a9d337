#include "server/cli/flags.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "proto/base/bytes.h"
#include "server/base/log.h"

enum { LONGEST_NAME = 48 };

typedef struct {
    const char *suffix;
    double factor;
} unit;

static const unit count_units[] = {{"", 1}, {0}};
static const unit time_units[] = {{"", 1000}, {"s", 1000}, {"ms", 1}, {"m", 60000}, {0}};
static const unit size_units[] = {{"", 1},
                                  {"b", 1},
                                  {"k", 0x1p10},
                                  {"kb", 0x1p10},
                                  {"ki", 0x1p10},
                                  {"kib", 0x1p10},
                                  {"m", 0x1p20},
                                  {"mb", 0x1p20},
                                  {"mi", 0x1p20},
                                  {"mib", 0x1p20},
                                  {"g", 0x1p30},
                                  {"gb", 0x1p30},
                                  {"gi", 0x1p30},
                                  {"gib", 0x1p30},
                                  {"t", 0x1p40},
                                  {"tb", 0x1p40},
                                  {"ti", 0x1p40},
                                  {"tib", 0x1p40},
                                  {0}};

static const struct {
    const unit *units;
    const char *expected;
} number_kinds[] = {
    [Q8_FLAG_COUNT] = {count_units, "a whole number"},
    [Q8_FLAG_SIZE] = {size_units, "a size such as 4096, 64M or 2GiB"},
    [Q8_FLAG_SECONDS] = {time_units, "a time such as 75, 0.5s or 250ms"},
};

static const q8_word switch_words[] = {{"true", true}, {"false", false}, {"1", true},
                                       {"0", false},   {"yes", true},    {"no", false},
                                       {"on", true},   {"off", false},   {0}};

static bool is_auto(const q8_flag *flag, const char *text)
{
    return flag->default_text && strcmp(flag->default_text, "auto") == 0 &&
           strcmp(text, "auto") == 0;
}

static q8_status parse_number(const q8_flag *flag, const char *text, size_t *value, q8_error *err)
{
    if (is_auto(flag, text)) {
        *value = Q8_AUTO;
        return Q8_OK;
    }
    char *suffix;
    double number = strtod(text, &suffix);
    const unit *known = number_kinds[flag->kind].units;
    while (known->suffix && strcasecmp(known->suffix, suffix + strspn(suffix, " ")) != 0)
        known++;
    if (!isdigit((unsigned char)*text) || !known->suffix ||
        (flag->kind == Q8_FLAG_COUNT && number != floor(number)))
        return q8_fail(err, Q8_EINVAL, "'%.60s' is not %s", text,
                       number_kinds[flag->kind].expected);
    number = ceil(number * known->factor);
    const double max = flag->max ? (double)flag->max : 0x1p62;
    if (number < (double)flag->min || number > max)
        return q8_fail(err, Q8_EINVAL, "'%.60s' is too %s; the %s is %.0f%s", text,
                       number > max ? "large" : "small", number > max ? "most" : "least",
                       number > max ? max : (double)flag->min,
                       flag->kind == Q8_FLAG_SECONDS ? "ms" : "");
    *value = (size_t)number;
    return Q8_OK;
}

static q8_status append(q8_arena *arena, q8_strings *list, const char *text, q8_error *err)
{
    const size_t bytes = list->count * sizeof(char *);
    list->items = q8_resize(arena, list->items, bytes, bytes + sizeof(char *), err);
    Q8_TRY_ALLOC(list->items, err);
    list->items[list->count++] = text;
    return Q8_OK;
}

static q8_status set_flag(q8_arena *arena, const q8_flag *flag, const char *text, void *settings,
                          q8_error *err)
{
    void *field = (char *)settings + flag->offset;
    int truth;
    if (!*text)
        return q8_fail(err, Q8_EINVAL, "the value is empty");
    switch (flag->kind) {
    case Q8_FLAG_SWITCH:
        Q8_TRY(q8_word_parse(switch_words, text, &truth, err));
        *(bool *)field = truth;
        return Q8_OK;
    case Q8_FLAG_TEXT:
        *(const char **)field = text;
        return Q8_OK;
    case Q8_FLAG_PATHS:
    case Q8_FLAG_LIST:
        return append(arena, field, text, err);
    case Q8_FLAG_WORD:
        *(int *)field = -1;
        return is_auto(flag, text) ? Q8_OK : q8_word_parse(flag->words, text, field, err);
    default:
        return parse_number(flag, text, field, err);
    }
}

/* ---- The environment ---- */

typedef struct {
    char text[LONGEST_NAME];
} variable_name;

static variable_name variable_of(const char *flag)
{
    variable_name name;
    snprintf(name.text, sizeof name.text, "Q8D_%s", flag);
    for (char *c = name.text; *c; c++)
        *c = (char)(*c == '-' ? '_' : toupper(*c));
    return name;
}

const char *q8_flag_variable(const char *name)
{
    const char *value = getenv(variable_of(name).text);
    const bool is_link = value && strcmp(name, "port") == 0 && strstr(value, "://");
    return value && *value && !is_link ? value : NULL;
}

static q8_status set_from_variable(q8_arena *arena, const q8_flag *flag, const char *value,
                                   void *settings, q8_error *err)
{
    if (flag->kind != Q8_FLAG_PATHS && flag->kind != Q8_FLAG_LIST)
        return set_flag(arena, flag, value, settings, err);
    char *rest = q8_copy(arena, value, strlen(value), err);
    Q8_TRY_ALLOC(rest, err);
    const char *separators = flag->kind == Q8_FLAG_PATHS ? ":" : ", ";
    for (const char *item; (item = strsep(&rest, separators));) {
        if (*item)
            Q8_TRY(set_flag(arena, flag, item, settings, err));
    }
    return Q8_OK;
}

static q8_status set_default(q8_arena *arena, const q8_command *command, const q8_flag *flag,
                             void *settings, q8_error *err)
{
    const char *value = command->reads_environment ? q8_flag_variable(flag->name) : NULL;
    if (value && set_from_variable(arena, flag, value, settings, err) != Q8_OK)
        return q8_fail_in(err, "%s", variable_of(flag->name).text);
    return !value && flag->default_text ? set_flag(arena, flag, flag->default_text, settings, err)
                                        : Q8_OK;
}

/* ---- Arguments ---- */

/* The edit distance, for a suggestion. */
static size_t distance(const char *typed, size_t length, const char *name)
{
    size_t row[LONGEST_NAME];
    const size_t name_length = strlen(name);
    for (size_t j = 0; j <= name_length; j++)
        row[j] = j;
    for (size_t i = 1; i <= length; i++) {
        size_t diagonal = row[0];
        row[0] = i;
        for (size_t j = 1; j <= name_length; j++) {
            const size_t replaced = diagonal + (typed[i - 1] != name[j - 1]);
            diagonal = row[j];
            row[j] = q8_min(replaced, q8_min(row[j], row[j - 1]) + 1);
        }
    }
    return row[name_length];
}

static q8_status find_flag(const q8_command *command, const char *arg, const q8_flag **found,
                           q8_error *err)
{
    const int length = (int)strcspn(arg, "=");
    const int dashes = arg[1] == '-' ? 2 : 1;
    const q8_flag *nearest = NULL;
    size_t nearest_distance = 3;
    for (const q8_flag *flag = command->flags; flag->name; flag++) {
        const size_t apart = distance(arg + dashes, (size_t)(length - dashes), flag->name);
        if (dashes == 2 ? apart == 0 : length == 2 && arg[1] == flag->letter) {
            *found = flag;
            return Q8_OK;
        }
        if (apart < nearest_distance) {
            nearest = flag;
            nearest_distance = apart;
        }
    }
    if (nearest)
        return q8_fail(err, Q8_EUNKNOWN, "unknown flag '%.*s'; did you mean --%s?", length, arg,
                       nearest->name);
    return q8_fail(err, Q8_EUNKNOWN, "unknown flag '%.*s'", length, arg);
}

q8_status q8_flags_parse(q8_arena *arena, const q8_command *command, char **args, void *settings,
                         q8_strings *operands, q8_error *err)
{
    uint64_t given = 0;
    for (bool takes_flags = true; *args; args++) {
        const char *arg = *args;
        if (takes_flags && strcmp(arg, "--") == 0) {
            takes_flags = false;
        } else if (!takes_flags || arg[0] != '-' || !arg[1]) {
            if (operands->count == command->max_operands)
                return q8_fail(err, Q8_EINVAL, "unexpected argument '%s'", arg);
            Q8_TRY(append(arena, operands, arg, err));
        } else {
            const q8_flag *flag = NULL;
            Q8_TRY(find_flag(command, arg, &flag, err));
            const char *equals = strchr(arg, '=');
            const char *value = equals                         ? equals + 1
                                : flag->kind == Q8_FLAG_SWITCH ? "true"
                                                               : *++args;
            if (!value)
                return q8_fail(err, Q8_EMISSING, "--%s needs a value", flag->name);
            const uint64_t bit = UINT64_C(1) << (flag - command->flags);
            if (flag->is_single && given & bit)
                return q8_fail(err, Q8_EINVAL, "--%s is given more than once", flag->name);
            Q8_TRY_IN(set_flag(arena, flag, value, settings, err), err, "--%s", flag->name);
            given |= bit;
        }
    }
    for (const q8_flag *flag = command->flags; flag->name; flag++) {
        if (!(given >> (flag - command->flags) & 1))
            Q8_TRY(set_default(arena, command, flag, settings, err));
    }
    return Q8_OK;
}

void q8_flags_warn_of_unknown_variables(const q8_command *command)
{
    for (char **entry = environ; *entry; entry++) {
        const size_t length = strcspn(*entry, "=");
        const bool is_from_kubernetes = q8_starts_with(*entry, length, "Q8D_SERVICE_") ||
                                        q8_starts_with(*entry, length, "Q8D_PORT_");
        if (!q8_starts_with(*entry, length, "Q8D_") || is_from_kubernetes)
            continue;
        const size_t prefix = strlen("Q8D_");
        char arg[LONGEST_NAME];
        snprintf(arg, sizeof arg, "--%.*s", (int)(length - prefix), *entry + prefix);
        for (char *c = arg; *c; c++)
            *c = (char)(*c == '_' ? '-' : tolower((unsigned char)*c));
        const q8_flag *flag = NULL;
        q8_error err;
        if (find_flag(command, arg, &flag, &err) != Q8_OK)
            q8_log(Q8_WARNING, "%.*s is ignored: %s", (int)length, *entry, err.message);
    }
}

void q8_flags_print_help(const q8_command *command)
{
    printf("Usage: q8d %s [FLAG]...%s%s\n%s\n\n", command->name, *command->operands ? " " : "",
           command->operands, command->help);
    for (const q8_flag *flag = command->flags; flag->name; flag++) {
        const char short_form[] = {'-', flag->letter, ',', ' ', '\0'};
        char usage[2 * LONGEST_NAME];
        snprintf(usage, sizeof usage, "%s--%s %s", flag->letter ? short_form : "", flag->name,
                 flag->value_name ? flag->value_name : "");
        printf("  %-27s %s", usage, flag->help);
        printf(flag->default_text ? " [%s]\n" : "\n", flag->default_text);
    }
    printf("  %-27s %s\n  %-27s %s\n", "--help", "Show this help", "--version", "Show the version");
    if (command->reads_environment)
        puts("\nEach flag is also an environment variable, as --state-dir is Q8D_STATE_DIR; "
             "the flag wins.");
}
