/* The files of the page, which the build puts into the program. */
#pragma once

typedef struct {
    const char *name, *content_type, *text;
} q8_ui_file;

/** Ends with a NULL name. */
extern const q8_ui_file q8_ui_files[];
