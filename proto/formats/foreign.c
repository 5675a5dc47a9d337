/* What people send by mistake, and what to tell them. */
#include <inttypes.h>
#include <stdio.h>

#include "proto/base/bytes.h"
#include "proto/base/text.h"
#include "proto/formats/files.h"
#include "proto/json/decimal.h"

static const char pytorch[] =
    "a PyTorch checkpoint (.pt, .pth or .bin), which holds a pickle; load it in Python and use "
    "torch.onnx.export, or save its tensors with safetensors.torch.save_model(model, "
    "'model.safetensors'), or a state dict "
    "with save_file; quantized modules hold packed objects, so for each save "
    "m.weight().dequantize() and m.bias() as NAME.weight and NAME.bias, beside "
    "model.named_parameters()";
static const char pickle[] =
    "a Python pickle, which only Python can read safely; load it there and export it to ONNX, as "
    "skl2onnx does, or save its arrays with "
    "numpy.savez or safetensors";
static const char keras[] =
    "an HDF5 or Keras file; save its arrays with numpy.savez, and upload Keras kernels with "
    "weight_layout=in_out";
static const char parquet[] =
    "a Parquet or Arrow file; read it with pandas and send " Q8_FRAME_ADVICE;
static const char compressed[] = "compressed with something other than gzip; decompress it";
static const char commented[] = "text with a comment, which JSON does not allow; remove it";

typedef struct {
    const char *mark, *description;
} foreign_kind;

/* Told by their first bytes. The first match counts. */
static const foreign_kind bodies[] = {
    {"\x80\x02\x8A\x0A\x6C\xFC\x9C\x46", pytorch},
    {"\x80\x02", pickle},
    {"\x80\x03", pickle},
    {"\x80\x04", pickle},
    {"\x80\x05", pickle},
    {"\x89HDF", keras},
    {"GGUF", "a GGUF file; use the safetensors checkpoint that it was made from"},
    {"PAR1", parquet},
    {"ARROW1", parquet},
    {"BZh", compressed},
    {"\xFD"
     "7zXZ",
     compressed},
    {"\x28\xB5\x2F\xFD", compressed},
    {"\x1F\x8B", "gzip data; decompress it, or send it with the header Content-Encoding: gzip"},
    {"version https://git-lfs",
     "a Git LFS pointer, not the file that it stands for; fetch that with 'git lfs pull'"},
    {"//", commented},
    {"/*", commented},
    {"```", "a Markdown code block; remove the lines of backticks around the JSON"},
    {"@", "the name of a file, not its content; " Q8_CURL_ADVICE},
    {"--", "a multipart form, as curl -F makes; " Q8_CURL_ADVICE},
};

/* Told by the end of the name of an entry. */
static const foreign_kind archives[] = {
    {"data.pkl", pytorch},
    {".weights.h5", keras},
    {"xl/workbook.xml", "an Excel workbook; read it with pandas and send " Q8_FRAME_ADVICE},
};

static q8_status refuse(const char *description, q8_error *err)
{
    return q8_fail(err, Q8_EFORMAT, "this is %s", description);
}

static bool starts_like_json(q8_bytes body)
{
    const char first = *(const char *)body.data;
    return q8_is_utf16(body) || q8_is_space(first) || q8_is_digit(first) ||
           (first && strchr("{[\"-tfnNI\xEF", first));
}

static bool starts_like_safetensors(const char *bytes, size_t size)
{
    enum { LENGTH = Q8_SAFETENSORS_LENGTH_BYTES };
    if (size <= LENGTH || bytes[LENGTH] != '{')
        return false;
    const bool has_key = size > LENGTH + 1 && bytes[LENGTH + 1] == '"';
    const bool is_text =
        memchr(bytes, 0, LENGTH) == NULL &&
        ((unsigned char)bytes[LENGTH - 1] < 0x80 || starts_like_json((q8_bytes){bytes, size}));
    return q8_load(bytes, LENGTH) <= UINT32_MAX || (has_key && !is_text);
}

q8_status q8_refuse_foreign_body(q8_bytes body, q8_error *err)
{
    if (!body.size)
        return q8_fail(err, Q8_EMALFORMED,
                       "the body is empty; expected JSON, .npy, .npz or safetensors");
    const char first = *(const char *)body.data;
    if (starts_like_safetensors(body.data, body.size))
        return q8_fail(err, Q8_EMALFORMED,
                       "the safetensors file is cut off or damaged: its header should take %" PRIu64
                       " bytes, but the whole file has %zu",
                       q8_load(body.data, Q8_SAFETENSORS_LENGTH_BYTES), body.size);
    if (first == '{' || first == '[')
        return Q8_OK;
    for (size_t i = 0; i < Q8_LENGTH(bodies); i++)
        if (q8_starts_with(body.data, body.size, bodies[i].mark))
            return refuse(bodies[i].description, err);
    if (first == '\'')
        return q8_fail(err, Q8_EMALFORMED,
                       "the body starts with a single quote, which the shell did not remove; put "
                       "the JSON in a file; " Q8_CURL_ADVICE);
    if (!starts_like_json(body))
        Q8_TRY(q8_refuse_table(body, err));
    if (!starts_like_json(body))
        return q8_fail(err, Q8_EMALFORMED,
                       "the body is not JSON, .npy, .npz or safetensors; " Q8_CURL_ADVICE
                       ", since -d changes binary data");
    return Q8_OK;
}

q8_status q8_refuse_foreign_entry(const char *name, q8_error *err)
{
    for (size_t i = 0; i < Q8_LENGTH(archives); i++)
        if (q8_ends_with(name, strlen(name), archives[i].mark))
            return refuse(archives[i].description, err);
    return Q8_OK;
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
    const size_t length = strlen(err->message);
    if (advice && !strstr(err->message, advice))
        snprintf(err->message + length, sizeof err->message - length, "; %s", advice);
    return q8_failure(err);
}
