/*
 * The target for /v2 inference requests. An input is a body, after an optional first line of digits
 * that stands for Inference-Header-Content-Length. Each reply must be framed as it says.
 */
#include "proto/api/v2.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "proto/base/bytes.h"
#include "stored.h"
#include "targets.h"

/* Takes the first line off `input` if it is a number. */
static size_t take_json_size(q8_bytes *input)
{
    const char *text = input->data;
    size_t size = 0;
    size_t digits = 0;
    for (; digits < input->size && q8_is_digit(text[digits]); digits++)
        size = q8_size_add(q8_size_mul(size, 10), (size_t)(text[digits] - '0'));
    if (digits == 0 || digits == input->size || text[digits] != '\n')
        return Q8_NONE;
    *input = (q8_bytes){text + digits + 1, input->size - digits - 1};
    return size;
}

static size_t binary_bytes(const json_t *reply)
{
    const json_t *outputs = json_object_get(reply, "outputs");
    size_t total = 0;
    for (size_t i = 0; i < json_array_size(outputs); i++) {
        const json_t *parameters = json_object_get(json_array_get(outputs, i), "parameters");
        total += (size_t)json_integer_value(json_object_get(parameters, "binary_data_size"));
    }
    return total;
}

static q8_status check_reply(q8_reply *reply, q8_error *err)
{
    const char *text = q8_output_join(&reply->body, err);
    if (!text)
        return q8_failure(err);
    const size_t size = q8_output_size(&reply->body);
    size_t json_size = size;
    for (size_t i = 0; i < reply->header_count; i++) {
        if (strcmp(reply->headers[i].key, Q8_INFERENCE_HEADER_LENGTH) == 0)
            json_size = strtoull(reply->headers[i].value, NULL, 10);
    }
    json_error_t problem;
    json_t *parsed = json_loadb(text, q8_min(json_size, size), 0, &problem);
    if (!parsed)
        fuzz_fail("the reply %.200s is not JSON: %s", text, problem.text);
    if (json_size + binary_bytes(parsed) != size)
        fuzz_fail("the reply %.200s does not account for its %zu bytes", text, size);
    json_decref(parsed);
    return Q8_OK;
}

q8_status fuzz_v2_model(q8_passes *passes, const q8_model *model, q8_bytes input, q8_error *err)
{
    const size_t json_size = take_json_size(&input);
    /* The call frees a body that it is done with, so that must be the arena's. */
    void *body = q8_alloc(passes->arena, input.size, err);
    if (!body)
        return q8_failure(err);
    q8_reply reply = {.body.arena = passes->arena};
    q8_call call = {
        .runtime = fuzz_runtime(),
        .codec = &q8_codec_v2,
        .passes = passes,
        .message = {.body = {memcpy(body, input.data, input.size), input.size},
                    .query = "",
                    .json_size = json_size},
        .reply = &reply,
        .model = model,
    };
    Q8_TRY(q8_call_begin(&call, err));
    Q8_TRY(q8_passes_finish(passes, err));
    return check_reply(&reply, err);
}

q8_status fuzz_v2(q8_passes *passes, q8_bytes input, q8_error *err)
{
    return fuzz_v2_model(passes, fuzz_stored_model(), input, err);
}
