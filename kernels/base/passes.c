#include "kernels/base/passes.h"

#include <string.h>

#include "kernels/base/poison.h"

q8_status q8_passes_add(q8_passes *passes, const q8_pass *pass, q8_error *err)
{
    if (pass->tiles == 0)
        return Q8_OK;
    q8_pass *added = q8_copy(passes->arena, pass, sizeof *pass, err);
    Q8_TRY_ALLOC(added, err);
    if (pass->context_bytes) {
        added->context = q8_copy(passes->arena, pass->context, pass->context_bytes, err);
        added->context_bytes = 0;
        Q8_TRY_ALLOC(added->context, err);
    }
    q8_pass **link = passes->last_added ? &passes->last_added->next : &passes->current;
    added->next = *link;
    *link = passes->last_added = added;
    return Q8_OK;
}

q8_status q8_passes_run_or_add(q8_passes *passes, const q8_pass *pass, bool is_small, q8_error *err)
{
    if (is_small)
        return pass->stage ? pass->stage(pass->context, err)
                           : pass->run(pass->context, 0, pass->tiles, NULL, err);
    q8_pass kept = *pass;
    kept.error_prefix = pass->error_prefix ? q8_copy(passes->arena, pass->error_prefix,
                                                     strlen(pass->error_prefix), err)
                                           : NULL;
    return pass->error_prefix && !kept.error_prefix ? q8_failure(err)
                                                    : q8_passes_add(passes, &kept, err);
}

q8_status q8_passes_add_all(q8_passes *passes, const q8_passes *others, const char *error_prefix,
                            q8_error *err)
{
    for (const q8_pass *pass = others->current; pass; pass = pass->next) {
        q8_pass copy = *pass;
        copy.error_prefix = pass->error_prefix ? q8_sprintf(passes->arena, err, "%s: %s",
                                                            error_prefix, pass->error_prefix)
                                               : error_prefix;
        Q8_TRY_ALLOC(copy.error_prefix, err);
        Q8_TRY(q8_passes_add(passes, &copy, err));
    }
    return Q8_OK;
}

q8_status q8_passes_then(q8_passes *passes, q8_stage_fn *stage, void *context, q8_error *err)
{
    const q8_pass pass = {.stage = stage, .context = context, .tiles = 1, .is_serial = true};
    return q8_passes_add(passes, &pass, err);
}

void q8_scratch_release(q8_scratch *scratch)
{
    q8_arena_release(&scratch->arena);
    *scratch = (q8_scratch){0};
}

/* Scratch goes once a pass needs none, so that it never crowds out the allocations of a stage. */
q8_status q8_scratch_reserve(q8_scratch *scratch, const q8_passes *passes, q8_error *err)
{
    const size_t size = passes->current->scratch_bytes;
    q8_budget *budget = passes->arena->budget;
    if (scratch->size && (size == 0 || size > scratch->size || budget != scratch->arena.budget))
        q8_scratch_release(scratch);
    if (size <= scratch->size)
        return Q8_OK;
    scratch->arena.budget = budget;
    scratch->bytes = q8_alloc_alone(&scratch->arena, size, err);
    if (scratch->bytes) {
        scratch->size = size;
        return Q8_OK;
    }
    /* Retrying helps only if others hold the memory. */
    Q8_TRY(q8_arena_check_limit(passes->arena, q8_block_bytes(size), err));
    return q8_failure(err);
}

size_t q8_passes_tiles_left(const q8_passes *passes)
{
    const size_t tiles = passes->current->tiles;
    return tiles - q8_min(atomic_load(&passes->next_tile), tiles);
}

q8_status q8_passes_run(q8_passes *passes, size_t begin, size_t end, void *scratch, q8_error *err)
{
    q8_pass *pass = passes->current;
    if (pass->stage) {
        passes->last_added = pass;
        return pass->stage(pass->context, err);
    }
    q8_mark_fresh(scratch, pass->scratch_bytes);
    const q8_status status = pass->run(pass->context, begin, end, scratch, err);
    q8_mark_released(scratch, pass->scratch_bytes);
    return status != Q8_OK && pass->error_prefix ? q8_fail_in(err, "%s", pass->error_prefix)
                                                 : status;
}

q8_status q8_passes_run_claim(q8_passes *passes, q8_scratch *scratch, size_t threads, q8_error *err)
{
    const q8_pass *pass = passes->current;
    Q8_TRY(q8_scratch_reserve(scratch, passes, err));
    const size_t claims = q8_round_up(1 + pass->cost_ns / Q8_TILE_NS, threads);
    const size_t claim = q8_ceil_div(pass->tiles, claims);
    const size_t begin = atomic_fetch_add(&passes->next_tile, claim);
    if (begin >= pass->tiles)
        return Q8_OK;
    return q8_passes_run(passes, begin, q8_min(begin + claim, pass->tiles), scratch->bytes, err);
}

void q8_passes_advance(q8_passes *passes)
{
    passes->last_added = passes->current = passes->current->next;
    atomic_store_explicit(&passes->next_tile, 0, memory_order_relaxed);
}

q8_status q8_passes_finish_watched(q8_passes *passes, q8_watch_fn *watch, const void *context,
                                   q8_error *err)
{
    q8_scratch scratch = {0};
    q8_status status = Q8_OK;
    for (; passes->current; q8_passes_advance(passes)) {
        while (status == Q8_OK && q8_passes_tiles_left(passes)) {
            if (watch)
                watch(context, passes);
            status = q8_passes_run_claim(passes, &scratch, 1, err);
        }
    }
    q8_scratch_release(&scratch);
    return status;
}

q8_status q8_passes_finish(q8_passes *passes, q8_error *err)
{
    return q8_passes_finish_watched(passes, NULL, NULL, err);
}
