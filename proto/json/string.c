/* jansson undoes escapes and checks UTF-8. It cannot pause, so it gets a long string in pieces. */
#include "proto/json/string.h"

#include <jansson.h>
#include <setjmp.h>
#include <stdlib.h>

#include "proto/base/bytes.h"
#include "proto/base/text.h"
#include "proto/json/advice.h"

enum { UNICODE_ESCAPE_BYTES = 6, LONGEST_CHARACTER = 4 };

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

/* The setting is global, and so is made before there are threads. */
__attribute__((constructor)) static void set_up_jansson(void)
{
    json_set_alloc_funcs(parser_alloc, parser_free);
}

/* `*node` is NULL if the text is invalid. */
static q8_status load(q8_arena *arena, q8_bytes text, size_t flags, json_t **node,
                      json_error_t *problem, q8_error *err)
{
    parser_memory memory = {.arena = arena, .err = err};
    if (setjmp(memory.out_of_memory)) {
        bound_memory = NULL;
        return q8_failure(err);
    }
    bound_memory = &memory;
    *node = json_loadb(text.data, text.size, JSON_DECODE_ANY | flags, problem);
    bound_memory = NULL;
    return Q8_OK;
}

static q8_status report(const q8_json_string *string, size_t size, json_error_t *problem,
                        q8_error *err)
{
    char *excerpt = strstr(problem->text, " near '");
    if (excerpt)
        *excerpt = '\0';
    const char *text = problem->text;
    if (json_error_code(problem) == json_error_null_character)
        text = "a string may not hold \\u0000";
    else if (json_error_code(problem) == json_error_invalid_utf8)
        text = "the string is not UTF-8; save the text as UTF-8";
    else if (q8_starts_with(text, strlen(text), "invalid Unicode"))
        text = "invalid Unicode: the string holds half of a surrogate pair";
    const size_t read = problem->position > 1 ? (size_t)problem->position - 1 : 0;
    return q8_fail_syntax(err, *string->document, string->at + q8_min(read, size + 1) - 1, text);
}

static q8_status decode_piece(q8_arena *scratch, q8_json_string *string, size_t size, q8_error *err)
{
    char *quoted = q8_alloc(scratch, size + 2, err);
    Q8_TRY_ALLOC(quoted, err);
    quoted[0] = quoted[size + 1] = '"';
    memcpy(quoted + 1, string->at, size);
    json_t *node = NULL;
    json_error_t problem;
    const size_t flags = string->may_hold_nul ? JSON_ALLOW_NUL : 0;
    Q8_TRY(load(scratch, (q8_bytes){quoted, size + 2}, flags, &node, &problem, err));
    if (!node)
        return report(string, size, &problem, err);
    memcpy(string->text + string->length, json_string_value(node), json_string_length(node));
    string->length += json_string_length(node);
    string->holds_nul |= strlen(json_string_value(node)) != json_string_length(node);
    return Q8_OK;
}

/* The bytes at `at` that must stay together: a character, an escape or a surrogate pair. */
static size_t unit_bytes(const char *at, const char *end)
{
    size_t size = 1;
    if (*at != '\\') {
        while (size < LONGEST_CHARACTER && (at[size] & 0xC0) == 0x80)
            size++;
        return size;
    }
    if (at[1] != 'u' || end - at < UNICODE_ESCAPE_BYTES)
        return 2;
    for (size = 2; size < UNICODE_ESCAPE_BYTES; size++)
        if (at[size] == '\\')
            return size;
    const bool is_high_surrogate = (at[2] | 0x20) == 'd' && at[3] && strchr("89abAB", at[3]);
    const bool has_partner = is_high_surrogate && end - at >= 2L * UNICODE_ESCAPE_BYTES &&
                             at[size] == '\\' && at[size + 1] == 'u' &&
                             !memchr(at + size + 2, '\\', 4);
    return has_partner ? 2 * size : size;
}

static q8_status decode(q8_arena *arena, q8_json_string *string, size_t *allowance, q8_error *err)
{
    const size_t wanted = q8_min(*allowance, (size_t)(string->end - string->at));
    size_t size = 0;
    if (string->is_plain) {
        size = wanted;
        memcpy(string->text + string->length, string->at, size);
        string->length += size;
    } else {
        while (size < wanted)
            size += unit_bytes(string->at + size, string->end);
        q8_arena scratch = {.budget = arena->budget};
        const q8_status status = decode_piece(&scratch, string, size, err);
        q8_arena_release(&scratch);
        Q8_TRY(status);
    }
    *allowance -= wanted;
    string->at += size;
    string->is_done = string->at == string->end;
    if (string->is_done) {
        string->text[string->length] = '\0';
        string->at++;
    }
    return Q8_OK;
}

static q8_status find_end(q8_arena *arena, q8_json_string *string, size_t *allowance, q8_error *err)
{
    const char *end = (const char *)string->document->data + string->document->size;
    const char *stop = string->at + q8_min(*allowance, (size_t)(end - string->at));
    const char *at = string->at;
    for (; at < stop && *at != '"'; at += *at == '\\' && at + 1 < end ? 2 : 1)
        string->is_plain &= *at >= ' ' && *at <= '~' && *at != '\\';
    *allowance -= q8_min(*allowance, (size_t)(at - string->at));
    string->at = at;
    if (at == end)
        return q8_fail_syntax(err, *string->document, string->start - 1,
                              "the text ends before this string does");
    if (at >= stop)
        return Q8_OK;
    string->end = at;
    string->at = string->start;
    string->text = q8_alloc(arena, (size_t)(at - string->start) + 1, err);
    return string->text ? Q8_OK : q8_failure(err);
}

q8_status q8_json_string_continue(q8_arena *arena, q8_json_string *string, size_t *allowance,
                                  q8_error *err)
{
    if (!string->end)
        Q8_TRY(find_end(arena, string, allowance, err));
    return string->end ? decode(arena, string, allowance, err) : Q8_OK;
}
