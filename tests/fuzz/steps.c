/*
 * The target for steps. An input is a line "ROUTE?QUERY" and a body, where ROUTE is "run", "put" or
 * an operator. After the body of a put may come a line "infer?QUERY" and a second body.
 *
 * A model that loads must load again from its own file, with the same checksum and the same reply.
 * The target for ONNX files, which is here too, checks the same.
 */
#include <string.h>

#include "proto/api/native.h"
#include "proto/call/call.h"
#include "proto/model/model_file.h"
#include "proto/model/steps.h"
#include "stored.h"
#include "targets.h"

typedef struct {
    const char *route, *query;
    q8_bytes body;
} request;

static q8_status read_request(q8_arena *arena, q8_bytes input, request *out, q8_error *err)
{
    const char *text = input.data;
    const char *line_end = memchr(text, '\n', input.size);
    if (!line_end)
        return q8_fail(err, Q8_EMALFORMED, "there is no first line");
    char *line = q8_copy(arena, text, (size_t)(line_end - text), err);
    if (!line)
        return q8_failure(err);
    out->route = strsep(&line, "?");
    out->query = line ? line : "";
    out->body = (q8_bytes){line_end + 1, input.size - (size_t)(line_end + 1 - text)};
    return Q8_OK;
}

/* Runs `call` to its end, and gives the body of its reply. */
static q8_status answer(q8_arena *arena, q8_call call, request asked, q8_bytes *out, q8_error *err)
{
    q8_passes passes = {.arena = arena};
    q8_reply reply = {.body.arena = arena};
    /* The call frees a body that it is done with, so that must be the arena's. */
    void *body = q8_alloc(arena, asked.body.size, err);
    if (!body)
        return q8_failure(err);
    call.runtime = fuzz_runtime();
    call.passes = &passes;
    call.reply = &reply;
    call.message = (q8_message){
        .body = {memcpy(body, asked.body.data, asked.body.size), asked.body.size},
        .query = asked.query,
    };
    const bool is_done =
        q8_call_begin(&call, err) == Q8_OK && q8_passes_finish(&passes, err) == Q8_OK;
    *out =
        (q8_bytes){is_done ? q8_output_join(&reply.body, err) : NULL, q8_output_size(&reply.body)};
    q8_reply_release(&reply);
    return out->data ? Q8_OK : q8_failure(err);
}

static bool is_out_of_room(const q8_error *err)
{
    return q8_status_is_shortage(err->status) || err->status == Q8_ETOOLARGE;
}

static q8_status reload(q8_arena *arena, const q8_model *model, q8_model **copy, q8_error *err)
{
    q8_passes passes = {.arena = arena};
    q8_output file = {.arena = arena};
    Q8_TRY(q8_model_file_write(&passes, model, &file, err));
    Q8_TRY(q8_passes_finish(&passes, err));
    const q8_bytes bytes = {q8_output_join(&file, err), q8_output_size(&file)};
    if (!bytes.data)
        return q8_failure(err);
    if (fuzz_load_model(arena, bytes, "", copy, err) != Q8_OK) {
        if (!is_out_of_room(err))
            fuzz_fail("the file of %s does not load: %s", model->texts[Q8_TEXT_STEPS],
                      err->message);
        return q8_failure(err);
    }
    if (strcmp(model->checksum, (*copy)->checksum) != 0)
        fuzz_fail("%s with %s came back as %s with %s", model->texts[Q8_TEXT_STEPS],
                  model->texts[Q8_TEXT_SUMMARY], (*copy)->texts[Q8_TEXT_STEPS],
                  (*copy)->texts[Q8_TEXT_SUMMARY]);
    return Q8_OK;
}

static q8_status infer_with_both(q8_arena *arena, q8_model *const *models, q8_bytes input,
                                 q8_error *err)
{
    request asked;
    q8_bytes replies[2];
    Q8_TRY(read_request(arena, input, &asked, err));
    Q8_TRY(q8_model_check_runnable(models[0], err));
    for (size_t i = 0; i < Q8_LENGTH(replies); i++) {
        const q8_call call = {.codec = &q8_codec_infer, .model = models[i]};
        if (answer(arena, call, asked, &replies[i], err) == Q8_OK)
            continue;
        if (i > 0 && !is_out_of_room(err))
            fuzz_fail("only the reloaded model fails: %s", err->message);
        return q8_failure(err);
    }
    if (replies[0].size != replies[1].size ||
        memcmp(replies[0].data, replies[1].data, replies[0].size) != 0)
        fuzz_fail("the reply %.300s became %.300s", (const char *)replies[0].data,
                  (const char *)replies[1].data);
    return Q8_OK;
}

static q8_status put_and_infer(q8_arena *arena, request put, q8_model **models, q8_error *err)
{
    static const char marker[] = "\ninfer?";
    const char *start = put.body.data;
    const char *infer = memmem(start, put.body.size, marker, strlen(marker));
    const q8_bytes document = {start, infer ? (size_t)(infer - start) : put.body.size};
    Q8_TRY(fuzz_load_model(arena, document, put.query, &models[0], err));
    Q8_TRY(reload(arena, models[0], &models[1], err));
    if (!infer)
        return Q8_OK;
    return infer_with_both(arena, models, (q8_bytes){infer + 1, put.body.size - document.size - 1},
                           err);
}

/* A request that gives each input of the model ones, in the shape that it declares. */
static q8_status write_ones(q8_arena *arena, const q8_model *model, q8_bytes *text, q8_error *err)
{
    enum { OPEN_LENGTH = 3, MOST_VALUES = 4096 };
    q8_output out = {.arena = arena};
    q8_json json = {.out = &out};
    q8_output_printf(&out, "infer?\n");
    q8_json_object(&json, NULL);
    for (size_t i = 0; i < model->inputs.count; i++) {
        q8_shape shape = model->inputs.items[i].spec.shape;
        for (int axis = 0; axis < shape.rank; axis++)
            shape.dims[axis] = shape.dims[axis] == Q8_ANY_LENGTH ? OPEN_LENGTH : shape.dims[axis];
        q8_json_object(&json, model->inputs.items[i].name);
        q8_json_shape(&json, "shape", &shape, 0);
        q8_json_array(&json, "data");
        for (size_t count = q8_min(q8_shape_count(&shape), MOST_VALUES); count; count--)
            q8_json_integer(&json, NULL, 1);
        q8_json_close_to(&json, 1);
    }
    q8_json_close(&json);
    *text = (q8_bytes){q8_output_join(&out, err), q8_output_size(&out)};
    return text->data ? Q8_OK : q8_failure(err);
}

static q8_status import_and_infer(q8_arena *arena, q8_bytes file, q8_model **models, q8_error *err)
{
    q8_bytes ones;
    if (q8_sniff(file.data, file.size, file.size) != Q8_FORMAT_ONNX)
        return q8_fail(err, Q8_EFORMAT, "this is no ONNX file");
    Q8_TRY(fuzz_load_model(arena, file, "", &models[0], err));
    Q8_TRY(reload(arena, models[0], &models[1], err));
    Q8_TRY(write_ones(arena, models[0], &ones, err));
    return infer_with_both(arena, models, ones, err);
}

q8_status fuzz_onnx(q8_passes *passes, q8_bytes input, q8_error *err)
{
    q8_model *models[2] = {0};
    const q8_status status = import_and_infer(passes->arena, input, models, err);
    q8_model_release(models[0]);
    q8_model_release(models[1]);
    return status;
}

q8_status fuzz_steps(q8_passes *passes, q8_bytes input, q8_error *err)
{
    request asked;
    Q8_TRY(read_request(passes->arena, input, &asked, err));
    if (strcmp(asked.route, "put") == 0) {
        q8_model *models[2] = {0};
        const q8_status status = put_and_infer(passes->arena, asked, models, err);
        q8_model_release(models[0]);
        q8_model_release(models[1]);
        return status;
    }
    q8_call call = {.codec = &q8_codec_run};
    if (strcmp(asked.route, "run") != 0) {
        call.codec = &q8_codec_op;
        Q8_TRY(q8_op_lookup(asked.route, Q8_ENOTFOUND, &call.op, err));
    }
    return answer(passes->arena, call, asked, &(q8_bytes){0}, err);
}
