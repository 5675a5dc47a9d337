/* Text and JSON that hold the right numbers in the wrong form, and what to send instead. */
#include "proto/json/advice.h"
#include "proto/base/bytes.h"
#include "proto/json/decimal.h"

/* ---- Tables ---- */

enum { EXAMINED_BYTES = 4096, EXCERPT_BYTES = 24 };

/* A text that is one JSON string, number or word has nothing outside quotes that parts fields. */
q8_status q8_refuse_table(q8_bytes text, q8_error *err)
{
    const char *end = (const char *)text.data + q8_min(text.size, EXAMINED_BYTES);
    size_t gaps = 0;
    bool has_digit = false;
    bool is_quoted = false;
    bool follows_digit = false; /* white space aside */
    for (const char *at = q8_skip_space(text.data, end); at < end; at++) {
        const bool is_control = (unsigned char)*at < ' ' && !q8_is_space(*at);
        if (is_control || (!is_quoted && !gaps && (*at == '{' || *at == '[')))
            return Q8_OK;
        if (is_quoted && *at == '\\' && at + 1 < end)
            at++;
        else if (*at == '"')
            is_quoted = !is_quoted;
        else if (!is_quoted && (*at == ',' || *at == ';'))
            gaps++;
        else if (!is_quoted && follows_digit && q8_is_space(*at) && at + 1 < end)
            gaps += q8_is_digit(at[1]) || at[1] == '-';
        follows_digit = q8_is_digit(*at) || (follows_digit && q8_is_space(*at));
        has_digit |= follows_digit;
    }
    if (!gaps || !has_digit)
        return Q8_OK;
    return q8_fail(err, Q8_EMALFORMED,
                   "the body looks like CSV or another table of text, not JSON, .npy, .npz or "
                   "safetensors; send rows as " Q8_ROWS_EXAMPLE ": read the file with "
                   "pandas.read_csv, giving its sep, and header=None if it has no names, and "
                   "send " Q8_FRAME_ADVICE);
}

/* ---- Invalid JSON ---- */

static const char python[] =
    "this looks like Python's own notation; write JSON with json.dumps, and arrays with x.tolist()";
static const char not_finite[] = "write NaN, Infinity or -Infinity, as Python's json.dumps does";
static const char commented[] = "JSON does not allow comments";
static const char typographic[] = "JSON takes straight double quotes, not typographic ones";

static const struct {
    const char *text, *advice;
} mistakes[] = {
    {"'", "JSON takes double quotes; in Python, write it with json.dumps, not str"},
    {"True", python},
    {"False", python},
    {"None", python},
    {"(", python},
    {"array(", python},
    {"tensor(", python},
    {"np.", python},
    {"...", python},
    {"nan", not_finite},
    {"-nan", not_finite},
    {"inf,", not_finite},
    {"inf]", not_finite},
    {"inf}", not_finite},
    {"-inf", not_finite},
    {"Inf", not_finite},
    {"-Inf", not_finite},
    {"//", commented},
    {"/*", commented},
    {"#", commented},
    {"\xE2\x80\x9C", typographic},
    {"\xE2\x80\x9D", typographic},
    {"\xE2\x88\x92", "this is a typographic minus sign; write -"},
    {"\xC2\xA0", "this is a no-break space; write a plain one"},
};

/* What probably wrote the invalid JSON at `at`, and what to do instead; or NULL. */
static const char *syntax_advice(q8_bytes document, const char *at)
{
    const char *start = document.data;
    const size_t left = document.size - (size_t)(at - start);
    for (size_t i = 0; i < Q8_LENGTH(mistakes); i++)
        if (q8_starts_with(at, left, mistakes[i].text))
            return mistakes[i].advice;
    const char *gap = at;
    while (gap > start && q8_is_space(gap[-1]))
        gap--;
    if (!left || gap == start)
        return NULL;
    const char *digits_end = at + (*at == '-');
    while (digits_end < at + left && q8_is_digit(*digits_end))
        digits_end++;
    const size_t rest = left - (size_t)(digits_end - at);
    if (digits_end > at && rest > 1 && *digits_end == '.' && !q8_is_digit(digits_end[1]))
        return "NumPy prints 1.0 as 1., which JSON does not allow; use json.dumps(x.tolist())";
    if (gap[-1] == ',' && (*at == ']' || *at == '}'))
        return "JSON allows no comma after the last item";
    if (gap[-1] == '{' && (*at | 0x20) >= 'a' && (*at | 0x20) <= 'z')
        return "if the shell removed the quotes, put the JSON in a file; " Q8_CURL_ADVICE;
    const bool follows_item = gap < at && (q8_is_digit(gap[-1]) || gap[-1] == ']');
    if (follows_item && (q8_is_digit(*at) || *at == '-' || *at == '['))
        return "NumPy prints arrays without commas; write them with json.dumps(x.tolist())";
    return NULL;
}

void q8_error_syntax(q8_error *err, q8_bytes document, const char *at, const char *problem)
{
    const char *line = document.data;
    const char *end = line + document.size;
    size_t line_number = 1;
    for (const char *newline; (newline = memchr(line, '\n', (size_t)(at - line))); line_number++)
        line = newline + 1;
    const size_t column = (size_t)(at - line);

    char excerpt[EXCERPT_BYTES + 2];
    size_t length = 0;
    for (const char *c = at - q8_min(column, EXCERPT_BYTES); c <= at && c < end; c++)
        excerpt[length++] = (char)(*c >= ' ' && *c <= '~' ? *c : q8_is_space(*c) ? ' ' : '?');
    const char *advice = syntax_advice(document, at);
    q8_error_set(err, Q8_EMALFORMED, "invalid JSON at line %zu, column %zu, near '%.*s': %s%s%s",
                 line_number, column + 1, (int)length, excerpt, problem, advice ? "; " : "",
                 advice ? advice : "");
}
