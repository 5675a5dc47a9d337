/*
 * Whatever takes time in proportion to a tensor or a body is not done on the spot but added to a
 * list of passes, so that a scheduler can spread it over threads, let other requests in between, or
 * drop it.
 *
 * By convention, a function that takes a q8_passes allocates from its arena, and its results are
 * complete only once the passes it added have run, unless its contract promises more.
 */
#pragma once

#include "kernels/base/memory.h"

/** Passes aim for tiles of at most about this many nanoseconds. */
enum { Q8_TILE_NS = 200000 };

/**
 * Does tiles [begin, end). `scratch` is aligned, private to the call, and keeps nothing between
 * calls. It never blocks, and allocates only in a serial pass.
 */
typedef q8_status q8_tiles_fn(void *context, size_t begin, size_t end, void *scratch,
                              q8_error *err);

/** Bookkeeping between passes. It may allocate, and passes it adds run straight after it. */
typedef q8_status q8_stage_fn(void *context, q8_error *err);

/** A pass starts when the one before it has finished. */
typedef struct q8_pass {
    q8_tiles_fn *run;
    void *context;
    size_t context_bytes; /* how much of it is copied when the pass is added; 0 shares it */
    size_t tiles;         /* may be 0 */
    size_t cost_ns;       /* of all tiles, roughly; it steers slicing, never a result */
    size_t scratch_bytes;
    bool is_serial;           /* tiles run in order, one call at a time; otherwise on any threads */
    const char *error_prefix; /* or NULL: goes before the message of a failure */

    q8_stage_fn *stage; /* in place of `run`, with one tile; see q8_passes_then() */
    struct q8_pass *next;
} q8_pass;

/** Set `arena` and zero the rest. */
typedef struct {
    q8_arena *arena;
    q8_pass *current;        /* NULL when nothing is left */
    q8_pass *last_added;     /* the next pass goes after this one */
    atomic_size_t next_tile; /* of the current pass: the first that no thread has claimed */
} q8_passes;

/** In a pass's initializer: its context is a copy of this variable. */
#define Q8_COPY_OF(variable) .context = &(variable), .context_bytes = sizeof(variable)

/** Adds a copy of `pass`. */
q8_status q8_passes_add(q8_passes *passes, const q8_pass *pass, q8_error *err);

/** The same, unless it `is_small`: then it runs at once, without scratch or a prefix for errors. */
q8_status q8_passes_run_or_add(q8_passes *passes, const q8_pass *pass, bool is_small,
                               q8_error *err);

/** Adds copies of the passes that `others` has left. `error_prefix` goes before their own. */
q8_status q8_passes_add_all(q8_passes *passes, const q8_passes *others, const char *error_prefix,
                            q8_error *err);

/** Adds a stage, to be called when all that was added so far is complete. */
q8_status q8_passes_then(q8_passes *passes, q8_stage_fn *stage, void *context, q8_error *err);

/** Runs all that is left on this thread. After a failure the rest is dropped. */
q8_status q8_passes_finish(q8_passes *passes, q8_error *err);

typedef void q8_watch_fn(const void *context, const q8_passes *passes);

/** The same, and calls `watch` before each claim. */
q8_status q8_passes_finish_watched(q8_passes *passes, q8_watch_fn *watch, const void *context,
                                   q8_error *err);

/* ---- Its parts, for a scheduler ---- */

/** The scratch space of one thread. Zero it to begin. */
typedef struct {
    q8_arena arena;
    void *bytes;
    size_t size;
} q8_scratch;

/** Makes it fit the current pass, out of the same budget as that pass. */
q8_status q8_scratch_reserve(q8_scratch *scratch, const q8_passes *passes, q8_error *err);
void q8_scratch_release(q8_scratch *scratch);

/** How many tiles of the current pass no thread has claimed. */
size_t q8_passes_tiles_left(const q8_passes *passes);

/** Runs tiles of the current pass. */
q8_status q8_passes_run(q8_passes *passes, size_t begin, size_t end, void *scratch, q8_error *err);

/**
 * Claims tiles of the current pass and runs them: about Q8_TILE_NS worth, and at most a share for
 * each of `threads`. Unless the pass is serial, that many threads may call it at once.
 */
q8_status q8_passes_run_claim(q8_passes *passes, q8_scratch *scratch, size_t threads,
                              q8_error *err);

/** Moves on from the current pass, once all of its tiles have run. */
void q8_passes_advance(q8_passes *passes);
