/* One line on standard error that rewrites itself. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "server/convert/converter.h"

enum { USUAL_COLUMNS = 80, REDRAW_NS = 20000000 };

static bool is_shown(void)
{
    const char *terminal = getenv("TERM");
    return isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0);
}

/* A line that wrapped could not be taken back, and names from files may hold anything. */
static void draw(char *line)
{
    if (!is_shown())
        return;
    struct winsize window = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    for (char *c = line; *c; c++) {
        if (*c < ' ' || *c > '~')
            *c = '?';
    }
    fprintf(stderr, "\r%.*s\033[K", (window.ws_col ? window.ws_col : USUAL_COLUMNS) - 1, line);
}

void q8_progress_show(const char *activity, const char *subject)
{
    char line[256];
    snprintf(line, sizeof line, "%s %s", activity, subject);
    draw(line);
}

void q8_progress_clear(void)
{
    draw((char[]){""});
}

/* A claim takes about Q8_TILE_NS, so most are not shown. */
static void show_pass(const void *activity, const q8_passes *passes)
{
    const q8_pass *pass = passes->current;
    const size_t done = pass->tiles - q8_passes_tiles_left(passes);
    const size_t claim = q8_ceil_div(pass->tiles, 1 + pass->cost_ns / Q8_TILE_NS);
    if (pass->cost_ns <= Q8_TILE_NS || done / claim % (REDRAW_NS / Q8_TILE_NS) != 0)
        return;
    char subject[192];
    snprintf(subject, sizeof subject, "%3.0f%% %s", 100.0 * (double)done / (double)pass->tiles,
             pass->error_prefix ? pass->error_prefix : "");
    q8_progress_show(activity, subject);
}

q8_status q8_progress_finish(q8_passes *passes, const char *activity, q8_error *err)
{
    q8_progress_show(activity, "");
    return q8_passes_finish_watched(passes, show_pass, activity, err);
}
