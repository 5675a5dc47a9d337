/* Text and JSON that hold the right numbers in the wrong form, and what to send instead. */
#include "proto/base/bytes.h"
#include "proto/formats/files.h"
#include "proto/json/decimal.h"

/* ---- Tables ---- */

enum { EXAMINED_BYTES = 4096 };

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

const char *q8_syntax_advice(q8_bytes document, const char *at)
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

/* ---- Valid JSON ---- */

static bool is_scalar(const q8_value *value)
{
    q8_shape shape;
    if (value->kind == Q8_VALUE_NUMBERS)
        return q8_value_tensor_shape(value, &shape) && shape.rank == 0;
    return value->kind == Q8_VALUE_NULL || value->kind == Q8_VALUE_BOOL ||
           value->kind == Q8_VALUE_STRING;
}

/* A row or a column of a DataFrame, as opposed to a tensor or a step. */
static bool is_record(const q8_value *value)
{
    if (value->kind != Q8_VALUE_OBJECT || q8_value_is_tensor(value) || q8_value_member(value, "op"))
        return false;
    for (size_t i = 0; i < value->count; i++)
        if (!is_scalar(&value->items[i]))
            return false;
    return value->count > 0;
}

static bool is_frame(const q8_value *value)
{
    if (q8_value_member(value, "data"))
        return q8_value_member(value, "columns") || q8_value_member(value, "index") ||
               q8_value_member(value, "schema");
    for (size_t i = 0; i < value->count; i++)
        if (!is_record(&value->items[i]))
            return false;
    return value->count > 0;
}

static bool is_quoted_number(const char *text)
{
    const char *end = text + strlen(text);
    q8_decimal number;
    return q8_decimal_read(text, end, &number) && number.end == end;
}

static const char *advice_for(const q8_value *value)
{
    static const char frame[] =
        "this looks like a pandas DataFrame as JSON; send its rows as " Q8_ROWS_EXAMPLE
        ", with the columns in the model's order: " Q8_FRAME_ADVICE;
    static const struct {
        const char *key, *advice;
    } envelopes[] = {
        {"instances", "\"instances\" is TensorFlow Serving's and KServe V1's name; send the same "
                      "rows under the name of the input, as in " Q8_ROWS_EXAMPLE},
        {"indptr", "this is a SciPy sparse matrix; send matrix.toarray(), which may be compressed"},
        {"dataframe_split", frame},
        {"dataframe_records", frame},
    };
    for (size_t i = 0; i < Q8_LENGTH(envelopes); i++)
        if (q8_value_member(value, envelopes[i].key))
            return envelopes[i].advice;
    if (value->kind == Q8_VALUE_STRING && is_quoted_number(value->string))
        return "write numbers without quotes, as numpy.asarray(x, 'float32').tolist() gives them";
    if (value->kind == Q8_VALUE_STRING && (*value->string == '{' || *value->string == '['))
        return "this string holds JSON, so it was encoded twice; encode it once";
    if (value->kind == Q8_VALUE_BOOL)
        return "write booleans as 0 and 1 in data; for indices, give numpy.flatnonzero(mask)";
    const q8_value *inputs = q8_value_member(value, "inputs");
    if (inputs && inputs->count && q8_value_member(&inputs->items[0], "datatype"))
        return "this is an Open Inference request; send it to /v2/models/NAME/infer";
    return is_frame(value) ? frame : NULL;
}

q8_status q8_value_explain(const q8_value *value, q8_error *err)
{
    const char *advice = q8_status_is_shortage(err->status) ? NULL : advice_for(value);
    if (advice && !strstr(err->message, advice)) {
        const q8_error cause = *err;
        q8_error_set(err, cause.status, "%s; %s", cause.message, advice);
    }
    return q8_failure(err);
}
