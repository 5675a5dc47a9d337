#include "proto/base/bytes.h"
#include "proto/json/advice.h"
#include "proto/json/decimal.h"
#include "proto/json/numbers.h"

enum { BLOCK_BYTES = 64 };

static const char *end_of(const q8_bytes *document)
{
    return (const char *)document->data + document->size;
}

q8_status q8_number_scan(const q8_bytes *document, const char *text, q8_numbers *out, q8_error *err)
{
    q8_decimal number;
    if (!q8_decimal_read(text, end_of(document), &number))
        return q8_fail_syntax(err, *document, text, "expected a number such as -0.5 or 1e-3");
    *out = (q8_numbers){.document = document, .text = text, .end = number.end};
    return Q8_OK;
}

q8_status q8_check_depth(const q8_bytes *document, const char *at, int depth, q8_error *err)
{
    _Static_assert(Q8_MAX_JSON_DEPTH == 64, "the message names the limit");
    if (depth >= Q8_MAX_JSON_DEPTH)
        return q8_fail_syntax(err, *document, at, "nesting is past the depth limit of 64");
    return Q8_OK;
}

/* The byte before a bracket within an array, white space aside. */
static char previous(const char *at)
{
    do
        at--;
    while (q8_is_space(*at));
    return *at;
}

static q8_status open_array(q8_array_scan *scan, q8_error *err)
{
    Q8_TRY(q8_check_depth(scan->document, scan->at, scan->outer_depth + scan->depth, err));
    if (scan->depth) {
        const char before = previous(scan->at);
        if (before != '[' && before != ',')
            return q8_fail_syntax(err, *scan->document, scan->at, "expected ',' or ']'");
        scan->open[scan->depth - 1].arrays++;
    }
    if (scan->depth == scan->deepest)
        scan->dims[scan->deepest++] = SIZE_MAX;
    scan->open[scan->depth].start = scan->at++;
    scan->open[scan->depth].commas = scan->open[scan->depth].arrays = 0;
    scan->depth++;
    return Q8_OK;
}

/* The first array at each depth sets its length, and the first with no arrays in it the rank. */
static void compare_with_others(q8_array_scan *scan, size_t length, size_t arrays)
{
    size_t *dim = &scan->dims[scan->depth - 1];
    if (*dim == SIZE_MAX)
        *dim = length;
    if (!arrays && !scan->leaf_depth)
        scan->leaf_depth = scan->depth;
    if (*dim != length || (arrays ? arrays != length : scan->depth != scan->leaf_depth))
        scan->is_ragged = true;
}

static q8_status close_array(q8_array_scan *scan, q8_error *err)
{
    const char before = previous(scan->at);
    if (before == ',')
        return q8_fail_syntax(err, *scan->document, scan->at, "expected a value after ','");
    const size_t length = before == '[' ? 0 : scan->open[scan->depth - 1].commas + 1;
    compare_with_others(scan, length, scan->open[scan->depth - 1].arrays);
    scan->at++;
    if (--scan->depth == 0) {
        scan->outcome = Q8_SCAN_NUMBERS;
        return Q8_OK;
    }
    const char *next = q8_skip_space(scan->at, end_of(scan->document));
    if (next < end_of(scan->document) && *next != ',' && *next != ']')
        return q8_fail_syntax(err, *scan->document, next, "expected ',' or ']'");
    return Q8_OK;
}

static void pass_word(q8_array_scan *scan)
{
    static const char *const words[] = {"NaN", "Infinity", "null"};
    for (size_t i = 0; i < Q8_LENGTH(words); i++) {
        if (q8_starts_with(scan->at, (size_t)(end_of(scan->document) - scan->at), words[i])) {
            scan->at += strlen(words[i]);
            return;
        }
    }
    scan->outcome = Q8_SCAN_MIXED;
}

/* True for all bytes of numbers, commas and white space, and for none that starts anything else. */
static inline unsigned char is_plain(unsigned char c)
{
    return ((c <= '9') & (c != '"')) | ((c | 0x20) == 'e');
}

/* Passes plain bytes and counts their commas. Compilers turn the inner loop into vector code. */
static const char *pass_plain_blocks(const char *at, const char *stop, size_t *commas)
{
    for (; stop - at >= BLOCK_BYTES; at += BLOCK_BYTES) {
        unsigned char plain = 0;
        unsigned char found = 0;
        for (int i = 0; i < BLOCK_BYTES; i++) {
            plain += is_plain((unsigned char)at[i]);
            found += at[i] == ',';
        }
        if (plain != BLOCK_BYTES)
            break;
        *commas += found;
    }
    return at;
}

static void pass_plain(q8_array_scan *scan, const char *stop)
{
    size_t commas = 0;
    const char *at = scan->at;
    for (; at < stop && is_plain((unsigned char)*at); at++) {
        commas += *at == ',';
        if (at - scan->at == BLOCK_BYTES / 4) /* short rows are not worth trying a block */
            at = pass_plain_blocks(at + 1, stop, &commas) - 1;
    }
    scan->open[scan->depth - 1].commas += commas;
    scan->at = at;
}

q8_status q8_array_scan_start(q8_array_scan *scan, const q8_bytes *document, const char *text,
                              int outer_depth, q8_error *err)
{
    scan->document = document;
    scan->at = text;
    scan->outcome = Q8_SCAN_UNFINISHED;
    scan->outer_depth = outer_depth;
    scan->depth = scan->deepest = scan->leaf_depth = 0;
    scan->is_ragged = false;
    return open_array(scan, err);
}

q8_status q8_array_scan_continue(q8_array_scan *scan, const char *stop, q8_error *err)
{
    while (scan->outcome == Q8_SCAN_UNFINISHED) {
        pass_plain(scan, stop);
        if (scan->at == end_of(scan->document))
            return q8_fail_syntax(err, *scan->document, scan->at, "the text ends before its ']'");
        if (scan->at >= stop)
            break;
        if (*scan->at == '[')
            Q8_TRY(open_array(scan, err));
        else if (*scan->at == ']')
            Q8_TRY(close_array(scan, err));
        else
            pass_word(scan);
    }
    return Q8_OK;
}

q8_status q8_array_scan_result(q8_arena *arena, const q8_array_scan *scan, q8_numbers *out,
                               q8_error *err)
{
    *out = (q8_numbers){
        .document = scan->document,
        .text = scan->open[0].start,
        .end = scan->at,
        .dims = q8_copy(arena, scan->dims, (size_t)scan->deepest * sizeof *scan->dims, err),
        .rank = scan->deepest,
        .is_ragged = scan->is_ragged,
    };
    return out->dims ? Q8_OK : q8_failure(err);
}

q8_status q8_numbers_shape(const q8_numbers *numbers, q8_shape *out, q8_error *err)
{
    if (numbers->is_ragged)
        return q8_fail(err, Q8_ESHAPE,
                       "the array is ragged; expected rows of equal length, nested equally deep");
    if (numbers->rank > Q8_MAX_RANK)
        return q8_fail(err, Q8_ESHAPE, "the array has rank %d; the limit is %d", numbers->rank,
                       Q8_MAX_RANK);
    *out = (q8_shape){.rank = numbers->rank};
    for (int axis = 0; axis < numbers->rank; axis++)
        out->dims[axis] = numbers->dims[axis];
    return Q8_OK;
}

static q8_status scan_item(q8_arena *arena, const q8_numbers *array, const char *text,
                           q8_numbers *out, q8_error *err)
{
    if (*text != '[')
        return q8_number_scan(array->document, text, out, err);
    q8_array_scan scan;
    Q8_TRY(q8_array_scan_start(&scan, array->document, text, 0, err));
    Q8_TRY(q8_array_scan_continue(&scan, array->end, err));
    return q8_array_scan_result(arena, &scan, out, err);
}

q8_status q8_numbers_split(q8_arena *arena, const q8_numbers *numbers, q8_numbers *items,
                           q8_error *err)
{
    const char *at = numbers->text;
    for (size_t i = 0; i < numbers->dims[0]; i++) {
        Q8_TRY(scan_item(arena, numbers, q8_skip_space(at + 1, numbers->end), &items[i], err));
        at = q8_skip_space(items[i].end, numbers->end);
        if (*at != ',' && *at != ']')
            return q8_fail_syntax(err, *numbers->document, at, "expected ',' or ']'");
    }
    return Q8_OK;
}
