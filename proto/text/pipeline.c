#include "proto/text/pipeline.h"

#include <unistr.h>

enum {
    READ_BYTES = 256,
    WINDOW = 512, /* the most units that a filter is offered at once */
    CALL_NS = 20,
    UNIT_NS = 4,
    /* Published tokenizers reach 13: U+FDFA is three bytes, and 33 under NFKC. */
    MAX_UNITS_PER_BYTE = 64,
};

q8_status q8_pipeline_new(q8_arena *arena, const q8_filter *filters, size_t count,
                          q8_pipeline **out, q8_error *err)
{
    q8_pipeline *pipeline = q8_alloc_zeroed(arena, 1, sizeof *pipeline, err);
    Q8_TRY_ALLOC(pipeline, err);
    pipeline->workspace.arena = arena;
    pipeline->characters.workspace = &pipeline->workspace;
    pipeline->filters = filters;
    pipeline->filter_count = count;
    pipeline->runs = q8_alloc_zeroed(arena, count, sizeof(q8_filter_run), err);
    Q8_TRY_ALLOC(pipeline->runs, err);
    pipeline->taken = q8_alloc(arena, count * sizeof(size_t), err);
    Q8_TRY_ALLOC(pipeline->taken, err);
    for (size_t i = 0; i < count; i++) {
        q8_filter_run *run = &pipeline->runs[i];
        run->settings = filters[i].settings;
        run->out.workspace = run->held.workspace = &pipeline->workspace;
        run->state = q8_alloc(arena, filters[i].state_bytes, err);
        Q8_TRY_ALLOC(run->state, err);
    }
    *out = pipeline;
    return Q8_OK;
}

q8_status q8_pipeline_start(q8_pipeline *pipeline, q8_bytes prompt, q8_bytes text, q8_error *err)
{
    if (q8_size_add(prompt.size, text.size) > INT32_MAX)
        return q8_fail(err, Q8_ETOOLARGE, "a text must be smaller than 2 GiB");
    pipeline->prompt = prompt;
    pipeline->text = text;
    pipeline->position = 0;
    pipeline->is_read = pipeline->is_done = false;
    q8_units_clear(&pipeline->characters);
    for (size_t i = 0; i < pipeline->filter_count; i++) {
        q8_filter_run *run = &pipeline->runs[i];
        q8_units_clear(&run->out);
        q8_units_clear(&run->held);
        memset(run->state, 0, pipeline->filters[i].state_bytes);
        pipeline->taken[i] = 0;
    }
    return Q8_OK;
}

/* Decodes some of `part`, which begins at byte `origin` of the whole. */
static void read_part(q8_pipeline *pipeline, q8_bytes part, size_t origin)
{
    q8_units *out = &pipeline->characters;
    const uint8_t *bytes = part.data;
    size_t at = pipeline->position - origin;
    const size_t stop = q8_min(part.size, at + READ_BYTES);
    if (at == stop || !q8_units_reserve(out, stop - at + 1))
        return;
    q8_unit *unit = out->items + out->count;
    for (; at < stop; unit++) {
        ucs4_t code = bytes[at];
        const uint32_t start = (uint32_t)(origin + at);
        at += code < 0x80 ? 1 : (size_t)u8_mbtouc(&code, bytes + at, part.size - at);
        *unit = (q8_unit){.code = code, .start = start, .stop = (uint32_t)(origin + at)};
    }
    out->count = (size_t)(unit - out->items);
    pipeline->position = origin + at;
}

static void read_some(q8_pipeline *pipeline)
{
    if (pipeline->position < pipeline->prompt.size)
        read_part(pipeline, pipeline->prompt, 0);
    if (pipeline->position >= pipeline->prompt.size)
        read_part(pipeline, pipeline->text, pipeline->prompt.size);
    pipeline->is_read = pipeline->position == pipeline->prompt.size + pipeline->text.size;
    if (pipeline->is_read)
        q8_units_push_break(&pipeline->characters);
    pipeline->characters.ready = pipeline->characters.count;
}

static q8_units *input_of(q8_pipeline *pipeline, size_t filter)
{
    return filter ? &pipeline->runs[filter - 1].out : &pipeline->characters;
}

/* How many units a filter could take now. */
static size_t backlog(q8_pipeline *pipeline, size_t filter)
{
    if (filter == pipeline->filter_count)
        return 0;
    const q8_units *in = input_of(pipeline, filter);
    const size_t count = in->ready - in->first;
    if (count && q8_is_boundary(in->items[in->ready - 1].code))
        return count;
    return count - q8_min(count, pipeline->filters[filter].lookahead);
}

static size_t apply(q8_pipeline *pipeline, size_t index)
{
    const size_t count = q8_min(backlog(pipeline, index), WINDOW);
    if (count == 0 || backlog(pipeline, index + 1) >= WINDOW)
        return CALL_NS;
    const q8_filter *filter = &pipeline->filters[index];
    q8_filter_run *run = &pipeline->runs[index];
    q8_units *in = input_of(pipeline, index);
    const size_t taken = filter->apply(run, in->items + in->first, count);
    if (!filter->holds_back)
        run->out.ready = run->out.count;
    q8_units_skip(in, taken);
    pipeline->taken[index] += taken;
    return CALL_NS + (taken < count ? WINDOW : taken) * (UNIT_NS + filter->extra_ns);
}

q8_status q8_pipeline_advance(q8_pipeline *pipeline, size_t *spent_ns, q8_error *err)
{
    const q8_error *failure = &pipeline->workspace.error;
    if (!pipeline->is_read && backlog(pipeline, 0) < WINDOW)
        read_some(pipeline);
    pipeline->is_done = pipeline->is_read;
    for (size_t i = 0; i < pipeline->filter_count && failure->status == Q8_OK; i++) {
        *spent_ns += apply(pipeline, i);
        pipeline->is_done &= input_of(pipeline, i)->count == 0;
        if (pipeline->taken[i] > MAX_UNITS_PER_BYTE * pipeline->position + WINDOW)
            return q8_fail(err, Q8_ETOOLARGE,
                           "the tokenizer makes this text more than %d times as long",
                           MAX_UNITS_PER_BYTE);
    }
    if (failure->status == Q8_OK)
        return Q8_OK;
    *err = *failure;
    return q8_failure(err);
}
