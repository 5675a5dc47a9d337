/* OpenAI's /v1/embeddings, and its errors. */
#include <nettle/base64.h>

#include "proto/api/dialects.h"
#include "proto/api/text_results.h"

#define BEFORE_INDEX "{\"object\":\"embedding\",\"index\":"
#define BEFORE_VALUES ",\"embedding\":"

enum { FLOAT_NS = 12, BASE64_NS = 4 };

typedef struct {
    q8_embeddings embeddings;
    int is_base64;
    char *text; /* each row has a chunk, and its own part of this */
    q8_chunk *chunks;
} exchange;

static q8_status decode(q8_call *call, q8_error *err)
{
    static const q8_word formats[] = {{"float", false}, {"base64", true}, {0}};
    exchange *self = q8_new_codec_state(call, sizeof *self, err);
    Q8_TRY_ALLOC(self, err);
    self->embeddings.normalizes = true;
    Q8_TRY(q8_member_word(&call->body.root, "encoding_format", formats, &self->is_base64, err));
    return q8_embeddings_decode(call, "input", &self->embeddings, err);
}

/* The bytes that printing one row may touch. */
static size_t row_bound(const exchange *self)
{
    const size_t count = self->embeddings.dimensions;
    return sizeof("," BEFORE_INDEX BEFORE_VALUES "[]}") + Q8_LONGEST_SIZE + Q8_PRINT_SLACK +
           (self->is_base64 ? BASE64_ENCODE_RAW_LENGTH(count * sizeof(float))
                            : count * (Q8_LONGEST_FLOAT + 1));
}

static q8_status plan_reply(q8_call *call, size_t *bytes, q8_error *err)
{
    (void)err;
    const exchange *self = call->codec_state;
    *bytes = q8_size_add(q8_embeddings_bound(call, &self->embeddings),
                         q8_size_mul(call->text_count, row_bound(self) + sizeof(q8_chunk)));
    return Q8_OK;
}

static char *print_base64(char *out, const float *values, size_t count)
{
    *out++ = '"';
    base64_encode_raw(out, count * sizeof(float), (const uint8_t *)values);
    out += BASE64_ENCODE_RAW_LENGTH(count * sizeof(float));
    *out++ = '"';
    return out;
}

static char *print_list(char *out, const float *values, size_t count)
{
    *out++ = '[';
    out = q8_print_floats(out, values, count);
    out[-1] = ']'; /* in place of the last comma */
    return out;
}

static q8_status print_rows(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch, (void)err;
    const exchange *self = context;
    const size_t count = self->embeddings.dimensions;
    for (size_t row = begin; row < end; row++) {
        const float *values = (const float *)self->embeddings.rows->data + row * count;
        char *text = self->text + row * row_bound(self);
        char *at = stpcpy(text, row ? "," BEFORE_INDEX : BEFORE_INDEX);
        at = stpcpy(q8_print_integer(at, (int64_t)row), BEFORE_VALUES);
        at = (self->is_base64 ? print_base64 : print_list)(at, values, count);
        *at++ = '}';
        self->chunks[row].data = text;
        self->chunks[row].size = (size_t)(at - text);
    }
    return Q8_OK;
}

static q8_status encode(q8_call *call, q8_error *err)
{
    exchange *self = call->codec_state;
    const size_t rows = call->text_count;
    Q8_TRY(q8_embeddings_make(call, &self->embeddings, err));
    self->text = q8_alloc(call->passes->arena, q8_size_mul(rows, row_bound(self)), err);
    Q8_TRY_ALLOC(self->text, err);

    q8_json json = q8_json_reply_of(call);
    q8_json_object(&json, NULL);
    q8_json_string(&json, "object", "list");
    q8_json_array(&json, "data");
    self->chunks = q8_output_chunks(json.out, rows);
    q8_json_close(&json);
    q8_json_string(&json, "model", call->model->name);
    q8_json_object(&json, "usage");
    q8_json_integer(&json, "prompt_tokens", (int64_t)call->token_count);
    q8_json_integer(&json, "total_tokens", (int64_t)call->token_count);
    Q8_TRY(q8_json_finish(&json, err));

    const size_t value_ns = self->is_base64 ? BASE64_NS : FLOAT_NS;
    const q8_pass pass = {.run = print_rows,
                          .context = self,
                          .tiles = rows,
                          .cost_ns = rows * self->embeddings.dimensions * value_ns};
    return q8_passes_add(call->passes, &pass, err);
}

const q8_codec q8_codec_openai_embeddings = {q8_dialect_read, decode, plan_reply, encode, false};

unsigned q8_openai_write_error(q8_json *json, q8_refusal refusal)
{
    const unsigned status = refusal.http_status;
    const char *type = status == 429 ? "rate_limit_error" : "invalid_request_error";
    q8_json_object(json, "error");
    q8_json_string(json, "message", refusal.message);
    q8_json_string(json, "type", status >= 500 ? "server_error" : type);
    q8_json_string(json, "param", NULL);
    q8_json_string(json, "code", refusal.code);
    q8_json_close(json);
    return status;
}
