/*
 * Every part of a tokenizer is a filter from units to units. A text flows through them a little at
 * a time, so that the work can pause anywhere, and stop once there are tokens enough.
 */
#pragma once

#include "proto/base/bytes.h"
#include "proto/text/units.h"

/** An array of a filter's own type, which grows with q8_workspace_reserve(). */
typedef struct {
    void *items;
    size_t capacity;
} q8_filter_array;

/** One filter at work on one text. The queues start empty, and `state` zeroed. */
typedef struct {
    const void *settings;
    void *state;
    q8_units out;
    q8_units held; /* for the filter's own use, as are the arrays */
    q8_filter_array arrays[2];
} q8_filter_run;

/**
 * Takes about `count` units and returns how many: more if a match reaches on, fewer to pause. It
 * passes tokens on, and holds nothing back past a boundary.
 */
typedef size_t q8_filter_fn(q8_filter_run *run, const q8_unit *in, size_t count);

typedef struct {
    q8_filter_fn *apply;
    const void *settings;
    size_t lookahead; /* this many can be read after each unit, unless a boundary comes first */
    size_t state_bytes;
    size_t extra_ns; /* for each unit, if it takes much longer than a copy */
    bool holds_back; /* it sets `out.ready` itself */
} q8_filter;

typedef struct {
    q8_workspace workspace;
    const q8_filter *filters;
    q8_filter_run *runs;
    size_t filter_count;

    q8_bytes prompt, text;
    size_t position; /* in the two together */
    bool is_read, is_done;
    q8_units characters;
    size_t *taken; /* by each filter, of this text */
} q8_pipeline;

/** The filters must outlive the pipeline, which can serve many texts in turn. */
q8_status q8_pipeline_new(q8_arena *arena, const q8_filter *filters, size_t count,
                          q8_pipeline **out, q8_error *err);

/** Drops the text under way and begins another. */
q8_status q8_pipeline_start(q8_pipeline *pipeline, q8_bytes prompt, q8_bytes text, q8_error *err);

/** Does a bounded amount of work, and adds its rough duration to `*spent_ns`. */
q8_status q8_pipeline_advance(q8_pipeline *pipeline, size_t *spent_ns, q8_error *err);

/** What has come out of the last filter. The caller takes from it. */
static inline q8_units *q8_pipeline_output(q8_pipeline *pipeline)
{
    return pipeline->filter_count ? &pipeline->runs[pipeline->filter_count - 1].out
                                  : &pipeline->characters;
}
