/* What importing found doubtful in a model, and what it left out. Neither is in the checksum. */
#pragma once

#include "proto/formats/read.h"

/* The keys of safetensors metadata that hold the two as JSON. */
#define Q8_WARNINGS_KEY "q8d_warnings"
#define Q8_DROPPED_KEY "q8d_dropped"

enum { Q8_MAX_WARNINGS = 16, Q8_MAX_DROPPED_NAMES = 32 };

/** Zero it to begin. */
typedef struct {
    const char *warnings[Q8_MAX_WARNINGS];
    size_t warning_count;
    const char *dropped_names[Q8_MAX_DROPPED_NAMES]; /* the first of `dropped_count` */
    size_t dropped_name_count, dropped_count;
} q8_notes;

/** Copies a sentence and gives it a full stop, unless it is there already or there is no room. */
q8_status q8_notes_warn(q8_arena *arena, q8_notes *notes, const char *sentence, q8_error *err);

/** Counts a tensor. A long name is cut short and ends in "..."; any other is not copied. */
q8_status q8_notes_drop(q8_arena *arena, q8_notes *notes, const char *name, q8_error *err);

/** Adds the notes in a file's metadata. They are advice, so unreadable ones are passed over. */
q8_status q8_notes_read(q8_arena *arena, const q8_value *metadata, q8_notes *notes, q8_error *err);

/** Its warnings as a LIST, which q8_notes_read() takes in place of their JSON. */
q8_status q8_notes_list_warnings(q8_arena *arena, const q8_notes *notes, q8_value *list,
                                 q8_error *err);
