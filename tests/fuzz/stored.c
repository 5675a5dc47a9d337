#include "stored.h"

#include <string.h>

#include "kernels/isa/isa.h"
#include "proto/import/checkpoint.h"
#include "proto/import/load.h"
#include "targets.h"

static const char document[] =
    "{\"tensors\": {\"w\": [[1, 2], [3, -4], [0.5, 0]], \"b\": [1, 0, -1]},"
    " \"steps\": [{\"op\": \"linear\", \"weight\": \"w\", \"bias\": \"b\"}],"
    " \"labels\": [\"a\", \"b:\\\"\", \"\"]}";

static q8_model *find_model(void *context, const char *name)
{
    (void)context;
    return strcmp(name, "m") == 0 ? q8_model_retain(fuzz_stored_model()) : NULL;
}

const q8_runtime *fuzz_runtime(void)
{
    static q8_runtime runtime = {
        .engine = {.max_work = {1 << 20, "the limit"}, .max_memory = {8 << 20, "the limit"}},
        .find_model = find_model};
    if (!runtime.engine.isa)
        runtime.engine.isa = q8_isa_usable(0);
    return &runtime;
}

q8_status fuzz_load_model(q8_arena *arena, q8_bytes bytes, const char *query_text, q8_model **model,
                          q8_error *err)
{
    static q8_budget budget = {
        .limit = 16 << 20, .limit_name = "the fuzzer's limit", .exhausted = Q8_EFULL};
    q8_passes passes = {.arena = arena};
    q8_value query;
    q8_body body;
    *model = NULL;
    Q8_TRY(q8_read_query(arena, query_text, &query, err));
    Q8_TRY(q8_read_model_body(&passes, bytes, (q8_onnx_data_files){0}, &body, err));
    Q8_TRY(q8_model_load(&passes, &fuzz_runtime()->engine, &budget, &body, &query,
                         body.format == Q8_FORMAT_ONNX ? Q8_USUAL_PRECISION : Q8_PRECISION_INT8,
                         model, err));
    return q8_passes_finish(&passes, err);
}

q8_model *fuzz_stored_model(void)
{
    static q8_model *model;
    if (model)
        return model;
    q8_arena arena = {0};
    q8_error err;
    if (fuzz_load_model(&arena, (q8_bytes){document, strlen(document)}, "", &model, &err) != Q8_OK)
        fuzz_fail("the model does not load: %s", err.message);
    q8_arena_release(&arena);
    model->name[0] = 'm';
    return model;
}
