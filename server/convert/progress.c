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

static void show_pass(const char *activity, const q8_pass *pass, size_t tiles_done)
{
    char subject[192];
    snprintf(subject, sizeof subject, "%3.0f%% %s",
             100.0 * (double)tiles_done / (double)pass->tiles, pass->place ? pass->place : "");
    q8_progress_show(activity, subject);
}

static q8_status run_pass(q8_work *work, const char *activity, void *scratch, q8_error *err)
{
    const q8_pass *pass = work->current;
    const size_t slices = pass->cost_ns / REDRAW_NS + 1;
    const size_t slice_tiles = q8_ceil_div(pass->tiles, slices);
    for (size_t done = 0; done < pass->tiles; done += slice_tiles) {
        if (pass->cost_ns > Q8_TILE_NS)
            show_pass(activity, pass, done);
        Q8_TRY(q8_work_run(work, done, q8_min(done + slice_tiles, pass->tiles), scratch, err));
    }
    return Q8_OK;
}

q8_status q8_progress_finish(q8_work *work, const char *activity, q8_error *err)
{
    q8_progress_show(activity, "");
    for (; work->current; q8_work_advance(work)) {
        q8_arena arena = {0};
        void *scratch = q8_alloc(&arena, work->current->scratch_bytes, err);
        const q8_status status = scratch ? run_pass(work, activity, scratch, err) : q8_failure(err);
        q8_arena_release(&arena);
        Q8_TRY(status);
    }
    return Q8_OK;
}
