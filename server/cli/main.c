/* q8d COMMAND [FLAG]... */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "server/base/log.h"
#include "server/cli/flags.h"
#include "server/cli/signals.h"

enum { EXIT_USAGE = 2 };

static const q8_command *const commands[] = {&q8_command_serve, &q8_command_convert,
                                             &q8_command_info, &q8_command_health};

static void print_overview(FILE *out)
{
    fputs("Usage: q8d COMMAND [FLAG]...\nAn exact int8 inference server for CPUs.\n\n", out);
    for (size_t i = 0; i < Q8_LENGTH(commands); i++)
        fprintf(out, "  %-9s %s\n", commands[i]->name, commands[i]->help);
    fputs("\n'q8d COMMAND --help' lists a command's flags.\n", out);
}

static bool has_flag(char **args, const char *flag)
{
    while (*args && strcmp(*args, flag) != 0 && strcmp(*args, "--") != 0)
        args++;
    return *args && strcmp(*args, flag) == 0;
}

static int run_command(const q8_command *command, char **args)
{
    q8_arena arena = {0};
    q8_error err;
    q8_strings operands = {0};
    int status = EXIT_SUCCESS;
    if (command == &q8_command_serve) {
        const sigset_t mask = q8_signals_block();
        q8_log_start_queue();
        q8_signals_restore(&mask);
    }
    void *settings = q8_alloc_zeroed(&arena, 1, command->settings_size, &err);
    if (!settings || q8_flags_parse(&arena, command, args, settings, &operands, &err) != Q8_OK) {
        q8_log(Q8_ERROR, "%s (see 'q8d %s --help')", err.message, command->name);
        status = EXIT_USAGE;
    } else if (command->run(settings, operands, &err) != Q8_OK) {
        q8_log_flush(); /* makes room for the line that matters most */
        q8_log(Q8_ERROR, "%s", err.message);
        status = EXIT_FAILURE;
    }
    q8_log_flush();
    q8_arena_release(&arena);
    return status;
}

/*
 * A file or socket that got one of these numbers would receive the log or a report, and libuv
 * aborts rather than close it. A bare root may have no /dev/null, but it has a "/".
 */
static void occupy_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
            open("/", O_PATH);
    }
}

int main(int argc, char **argv)
{
    occupy_standard_descriptors();
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    /* A closed socket or a file size limit should fail one write, not end the process. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);

    const q8_command *command = NULL;
    for (size_t i = 0; i < Q8_LENGTH(commands); i++) {
        if (strcmp(argv[1], commands[i]->name) == 0)
            command = commands[i];
    }
    if (has_flag(argv + 1, "--version")) {
        puts("q8d " Q8_VERSION);
    } else if (has_flag(argv + 1, "--help") || has_flag(argv + 1, "-h") ||
               strcmp(argv[1], "help") == 0) {
        if (command)
            q8_flags_print_help(command);
        else
            print_overview(stdout);
    } else if (command) {
        return run_command(command, argv + 2);
    } else {
        q8_log(Q8_ERROR, "unknown %s '%s' (see 'q8d --help')",
               argv[1][0] == '-' ? "flag" : "command", argv[1]);
        return EXIT_USAGE;
    }
    return EXIT_SUCCESS;
}
