/* JSON to values: jansson parses the skeleton, and the numbers are put back into its tree. */
#include <jansson.h>
#include <setjmp.h>
#include <stdlib.h>

#include "proto/formats/bytes.h"
#include "proto/formats/members.h"
#include "proto/formats/skeleton.h"
#include "proto/formats/slicing.h"
#include "proto/formats/text.h"

enum {
    SKELETON_BYTE_NS = 30,
    /* A skeleton is parsed in one piece, so a small compressed body may not ask for a large one. */
    INFLATED_SKELETON_BYTES = 128 << 10,
    INFLATED_SKELETON_RATIO = 16,
};

typedef struct {
    q8_work *work;
    q8_bytes document;
    q8_value *out;
    const q8_numbers *next_numbers;
    q8_skeleton skeleton;
} json_reading;

typedef struct {
    q8_arena *arena;
    q8_error *err;
    jmp_buf out_of_memory;
} parser_memory;

/* Set while this thread parses. At other times jansson uses the heap, as its other users expect. */
static _Thread_local parser_memory *bound_memory;

/* jansson's lexer overlooks a failed allocation, so it is left by a jump. The arena owns all. */
static void *parser_alloc(size_t size)
{
    if (!bound_memory)
        return malloc(size);
    void *memory = q8_alloc(bound_memory->arena, size, bound_memory->err);
    if (!memory)
        longjmp(bound_memory->out_of_memory, 1);
    return memory;
}

static void parser_free(void *memory)
{
    if (!bound_memory)
        free(memory);
}

/* Both settings are global, and so are made before there are threads. */
__attribute__((constructor)) static void set_up_jansson(void)
{
    json_set_alloc_funcs(parser_alloc, parser_free);
    json_object_seed(0);
}

static q8_status report_syntax(const json_reading *reading, json_error_t *problem, q8_error *err)
{
    char *excerpt = strstr(problem->text, " near '"); /* it quotes the skeleton */
    if (excerpt)
        *excerpt = '\0';
    const bool is_nul = json_error_code(problem) == json_error_null_character;
    const size_t last_read = problem->position > 0 ? (size_t)problem->position - 1 : 0;
    return q8_fail_syntax(err, reading->document, q8_skeleton_origin(&reading->skeleton, last_read),
                          is_nul ? "a string may not hold \\u0000" : problem->text);
}

static q8_status load_tree(const json_reading *reading, json_t **tree, q8_error *err)
{
    parser_memory memory = {.arena = reading->work->arena, .err = err};
    if (setjmp(memory.out_of_memory)) {
        bound_memory = NULL;
        return q8_failure(err);
    }
    json_error_t problem;
    bound_memory = &memory;
    *tree = json_loadb(reading->skeleton.text, reading->skeleton.length,
                       JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, &problem);
    bound_memory = NULL;
    return *tree ? Q8_OK : report_syntax(reading, &problem, err);
}

static q8_status adopt(json_reading *reading, json_t *node, q8_value *out, q8_error *err);

static q8_status adopt_list(json_reading *reading, json_t *node, q8_value *out, q8_error *err)
{
    Q8_TRY(
        q8_value_container(reading->work->arena, Q8_VALUE_LIST, json_array_size(node), out, err));
    for (size_t i = 0; i < out->count; i++)
        Q8_TRY(adopt(reading, json_array_get(node, i), &out->items[i], err));
    return Q8_OK;
}

static q8_status adopt_object(json_reading *reading, json_t *node, q8_value *out, q8_error *err)
{
    q8_arena *arena = reading->work->arena;
    Q8_TRY(q8_value_container(arena, Q8_VALUE_OBJECT, json_object_size(node), out, err));
    void *member = json_object_iter(node);
    for (size_t i = 0; i < out->count; i++, member = json_object_iter_next(node, member)) {
        Q8_TRY(adopt(reading, json_object_iter_value(member), &out->items[i], err));
        out->items[i].key = json_object_iter_key(member);
    }
    return q8_index_members(arena, out, err);
}

/* jansson keeps members in the order written, so placeholders are met in the order of the scan. */
static q8_status adopt(json_reading *reading, json_t *node, q8_value *out, q8_error *err)
{
    if (json_is_array(node))
        return adopt_list(reading, node, out, err);
    if (json_is_object(node))
        return adopt_object(reading, node, out, err);
    if (json_is_number(node))
        *out = (q8_value){.kind = Q8_VALUE_NUMBERS, .numbers = reading->next_numbers++};
    else if (json_is_string(node))
        *out = (q8_value){.kind = Q8_VALUE_STRING, .string = json_string_value(node)};
    else if (json_is_boolean(node))
        *out = (q8_value){.kind = Q8_VALUE_BOOL, .truth = json_is_true(node)};
    else
        *out = (q8_value){.kind = Q8_VALUE_NULL};
    return Q8_OK;
}

static q8_status parse_skeleton(void *context, q8_error *err)
{
    json_reading *reading = context;
    json_t *tree = NULL;
    Q8_TRY(load_tree(reading, &tree, err));
    q8_drop(reading->work->arena, reading->skeleton.text);
    reading->next_numbers = reading->skeleton.numbers;
    return adopt(reading, tree, reading->out, err);
}

static q8_status finish_scan(void *context, q8_error *err)
{
    json_reading *reading = context;
    const q8_pass parse = {.stage = parse_skeleton,
                           .context = reading,
                           .tiles = 1,
                           .cost_ns = reading->skeleton.length * SKELETON_BYTE_NS,
                           .is_serial = true};
    return q8_run_or_add(reading->work, parse, 0, parse.cost_ns <= Q8_TILE_NS, err);
}

static q8_status scan_step(void *context, bool *is_done, q8_error *err)
{
    json_reading *reading = context;
    Q8_TRY(q8_skeleton_step(&reading->skeleton, is_done, err));
    const size_t compressed = reading->work->compressed_bytes;
    const size_t limit =
        q8_max(INFLATED_SKELETON_BYTES, q8_mul(compressed, INFLATED_SKELETON_RATIO));
    if (compressed && reading->skeleton.length > limit)
        return q8_fail(err, Q8_ETOOLARGE,
                       "the body inflates to more than %zu bytes of JSON outside arrays of "
                       "numbers; send it uncompressed",
                       limit);
    return Q8_OK;
}

static q8_status start_scan(void *context, q8_error *err)
{
    json_reading *reading = context;
    q8_bytes *document = &reading->document;
    *document = q8_skip_byte_order_mark(*document);
    if (!document->size)
        return q8_fail(err, Q8_EMALFORMED, "the text is empty; expected JSON");
    q8_skeleton_start(&reading->skeleton, reading->work->arena, document);
    const size_t steps = q8_ceil_div(document->size, Q8_SKELETON_STEP_BYTES);
    return q8_step_through(reading->work, (q8_stepper){scan_step, finish_scan, reading, steps},
                           err);
}

q8_status q8_read_json(q8_work *work, const void *bytes, size_t size, q8_value *out, q8_error *err)
{
    json_reading *reading = q8_alloc(work->arena, sizeof *reading, err);
    if (!reading)
        return q8_failure(err);
    reading->work = work;
    reading->document = (q8_bytes){bytes, size};
    reading->out = out;
    if (q8_is_utf16(reading->document))
        return q8_utf16_to_utf8(work, reading->document, &reading->document, start_scan, reading,
                                err);
    return start_scan(reading, err);
}

q8_status q8_read_json_text(q8_arena *arena, const char *text, q8_value *out, q8_error *err)
{
    q8_work work = {.arena = arena};
    Q8_TRY(q8_read_json(&work, text, strlen(text), out, err));
    return q8_work_finish(&work, err);
}
