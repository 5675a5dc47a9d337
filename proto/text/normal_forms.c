/*
 * Unicode's normal forms, a character at a time. A segment is a starter and the combining marks
 * after it. It is held back until the next starter, since only then is it final.
 */
#include <uninorm.h>

#include "proto/text/parts.h"

enum { FIRST_DECOMPOSABLE = 0xA0, FIRST_MARK = 0x300, COMBINING_CLASSES = 256 };

static int combining_class(uint32_t code)
{
    return code < FIRST_MARK || q8_is_boundary(code) ? 0 : uc_combining_class(code);
}

/*
 * The reference hands out the places of a segment's original characters in their order, even if
 * the characters have moved. `before` is the segment as it was.
 */
static void reassign_places(q8_unit *segment, size_t count, const q8_unit *before)
{
    q8_unit last = *before;
    if (last.sources)
        last.stop = last.start;
    for (size_t i = 0; i < count; i++) {
        q8_unit place = last;
        for (uint32_t source = 0; source < segment[i].sources; source++) {
            while (!before->sources)
                before++;
            last = *before++;
            if (source == 0)
                place = last;
        }
        segment[i].start = place.start;
        segment[i].stop = place.stop;
    }
}

/* A counting sort, because it is stable and takes linear time for any number of marks. */
static void sort_segment(q8_filter_run *run)
{
    q8_unit *segment = run->out.items + run->out.ready;
    const size_t count = run->out.count - run->out.ready;
    if (count == 0 || !q8_units_reserve(&run->held, count))
        return;
    const q8_unit *before = memcpy(run->held.items, segment, count * sizeof *segment);
    size_t next[COMBINING_CLASSES + 1] = {0};
    for (size_t i = 0; i < count; i++)
        next[combining_class(before[i].code) + 1]++;
    for (size_t i = 1; i < COMBINING_CLASSES; i++)
        next[i] += next[i - 1];
    for (size_t i = 0; i < count; i++)
        segment[next[combining_class(before[i].code)]++] = before[i];
    reassign_places(segment, count, before);
}

typedef struct {
    int last_class;
    bool is_unsorted;
} ordering;

static inline void push_in_order(q8_filter_run *run, q8_unit unit)
{
    ordering *state = run->state;
    const int class = combining_class(unit.code);
    if (class == 0) {
        if (state->is_unsorted)
            sort_segment(run);
        run->out.ready = run->out.count;
    }
    state->is_unsorted = class != 0 && (state->is_unsorted || class < state->last_class);
    state->last_class = class;
    q8_units_push(&run->out, unit);
}

/* The library undoes one level at a time, and Unicode has only a few. */
static void push_decomposed(q8_filter_run *run, q8_unit unit)
{
    const bool *is_compatibility = run->settings;
    ucs4_t parts[UC_DECOMPOSITION_MAX_LENGTH];
    int tag = 0;
    const int count = *is_compatibility ? uc_decomposition(unit.code, &tag, parts)
                                        : uc_canonical_decomposition(unit.code, parts);
    if (count < 0)
        push_in_order(run, unit);
    for (int i = 0; i < count; i++) {
        unit.code = parts[i];
        push_decomposed(run, unit);
        unit.sources = 0;
    }
}

static size_t decompose(q8_filter_run *run, const q8_unit *in, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        q8_unit unit = in[i];
        if (q8_is_boundary(unit.code)) {
            push_in_order(run, unit);
            run->out.ready = run->out.count;
            continue;
        }
        unit.sources = 1;
        if (unit.code < FIRST_DECOMPOSABLE)
            push_in_order(run, unit);
        else
            push_decomposed(run, unit);
    }
    return count;
}

/* The segment's starter joined with `code`, or 0 if they do not join or a mark is in the way. */
static uint32_t composite(const q8_units *out, uint32_t code)
{
    if (code < FIRST_MARK || q8_is_boundary(code) || out->count == out->ready)
        return 0;
    const uint32_t starter = out->items[out->ready].code;
    const bool is_blocked =
        out->count - out->ready > 1 &&
        combining_class(out->items[out->count - 1].code) >= combining_class(code);
    return is_blocked || combining_class(starter) ? 0 : uc_composition(starter, code);
}

/* `held` has the segment as it came. */
static size_t compose(q8_filter_run *run, const q8_unit *in, size_t count)
{
    q8_units *out = &run->out;
    for (size_t i = 0; i < count && q8_units_reserve(&run->held, 1); i++) {
        const uint32_t joined = composite(out, in[i].code);
        if (joined) {
            out->items[out->ready].code = joined;
            out->items[out->ready].sources += in[i].sources;
            q8_units_push(&run->held, in[i]);
            continue;
        }
        if (combining_class(in[i].code) == 0) {
            const size_t length = out->count - out->ready;
            if (length && length < run->held.count)
                reassign_places(out->items + out->ready, length, run->held.items);
            out->ready = out->count;
            q8_units_clear(&run->held);
        }
        q8_units_push(out, in[i]);
        if (q8_is_boundary(in[i].code))
            out->ready = out->count;
        else
            q8_units_push(&run->held, in[i]);
    }
    return count;
}

const q8_filter q8_canonical_filter = {.apply = decompose,
                                       .settings = &(const bool){false},
                                       .state_bytes = sizeof(ordering),
                                       .holds_back = true};

const q8_filter q8_compatibility_filter = {.apply = decompose,
                                           .settings = &(const bool){true},
                                           .state_bytes = sizeof(ordering),
                                           .holds_back = true};

const q8_filter q8_composing_filter = {.apply = compose, .holds_back = true};
