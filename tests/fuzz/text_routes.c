/*
 * The target for requests to a text model. An input is a line that names a codec, and then the
 * input of the target v2 or a body. Each reply must be JSON.
 */
#include <jansson.h>

#include "proto/api/dialects.h"
#include "proto/api/native.h"
#include "proto/api/v2.h"
#include "stored.h"
#include "targets.h"

static const char tokenizer[] =
    "{\"normalizer\": {\"type\": \"BertNormalizer\", \"clean_text\": true, \"lowercase\": true,"
    "  \"handle_chinese_chars\": true},"
    " \"pre_tokenizer\": {\"type\": \"BertPreTokenizer\"},"
    " \"added_tokens\": [{\"id\": 1, \"content\": \"[S]\", \"special\": true}],"
    " \"post_processor\": {\"type\": \"BertProcessing\", \"cls\": [\"[S]\", 1], \"sep\": [\"[S]\", "
    "1]},"
    " \"model\": {\"type\": \"WordPiece\", \"unk_token\": \"?\", \"continuing_subword_prefix\": "
    "\"##\","
    "  \"max_input_chars_per_word\": 9, \"vocab\": {\"?\": 0, \"[S]\": 1, \"a\": 2, \"##a\": 3}}}";

enum { TOKENS = 4, WIDTH = 3 };

/* Its output is the mean of its tokens' rows. */
static q8_status load_model(q8_passes *passes, q8_task task, q8_model **model, q8_error *err)
{
    static float rows[TOKENS * WIDTH] = {1, 2, 3, -4, 5, 0, 7, -8, 9, 0.5f, 0, -1};
    const q8_tensor table = {Q8_FLOAT32, .shape = {2, {TOKENS, task == Q8_TASK_RERANK ? 1 : WIDTH}},
                             .data = rows};
    const q8_tensor json = {Q8_UINT8, .shape = {1, {strlen(tokenizer)}}, .data = (void *)tokenizer};
    q8_named_tensor tensors[] = {{"table", &table}, {Q8_TOKENIZER_TENSOR, &json}};
    const q8_text_model settings = {.task = task,
                                    .max_tokens = 8,
                                    .pooling = "mean",
                                    .prompts = &(q8_metadata){"p", "a a"},
                                    .prompt_count = 1,
                                    .default_prompt = ""};
    const q8_metadata metadata[] = {
        {"steps", "[{\"op\": \"embedding\", \"input\": \"ids\", \"weight\": \"table\"},"
                  " {\"op\": \"pool\", \"offsets\": \"offsets\"}]"},
        {"inputs", "[\"ids\", \"offsets\"]"},
        {Q8_TEXT_SETTINGS_KEY, q8_text_settings_write(passes->arena, &settings, err)},
    };
    Q8_TRY_ALLOC(metadata[2].value, err);
    q8_output file = {.arena = passes->arena};
    Q8_TRY(q8_write_safetensors(passes, &file, (q8_tensor_list){tensors, Q8_LENGTH(tensors)},
                                metadata, Q8_LENGTH(metadata), err));
    Q8_TRY(q8_passes_finish(passes, err));
    const q8_bytes bytes = {q8_output_join(&file, err), q8_output_size(&file)};
    Q8_TRY_ALLOC(bytes.data, err);
    static const char *const queries[] = {
        [Q8_TASK_EMBED] = "", [Q8_TASK_RERANK] = "labels=a", [Q8_TASK_CLASSIFY] = "labels=a,%22,c"};
    return fuzz_load_model(passes->arena, bytes, queries[task], model, err);
}

static const q8_model *model_for(q8_task task)
{
    static q8_model *models[Q8_TASK_CLASSIFY + 1];
    q8_arena arena = {0};
    q8_error err;
    if (!models[task] &&
        load_model(&(q8_passes){.arena = &arena}, task, &models[task], &err) != Q8_OK)
        fuzz_fail("the model does not load: %s", err.message);
    q8_arena_release(&arena);
    return models[task];
}

/* A NULL codec stands for /tokenize. */
static q8_status run(q8_passes *passes, const q8_codec *codec, const q8_model *model,
                     q8_bytes input, q8_error *err)
{
    /* The call frees a body that it is done with, so that must be the arena's. */
    const q8_bytes body = {q8_copy(passes->arena, input.data, input.size, err), input.size};
    Q8_TRY_ALLOC(body.data, err);
    q8_reply reply = {.body.arena = passes->arena};
    q8_call call = {fuzz_runtime(), codec, passes, {body, .query = ""}, &reply, .model = model};
    Q8_TRY(codec ? q8_call_begin(&call, err) : q8_dialect_read(&call, err));
    if (!codec)
        Q8_TRY(q8_passes_then(passes, q8_tei_tokenize, &call, err));
    Q8_TRY(q8_passes_finish(passes, err));

    const char *text = q8_output_join(&reply.body, err);
    Q8_TRY_ALLOC(text, err);
    json_error_t problem;
    json_t *parsed = json_loadb(text, q8_output_size(&reply.body), JSON_ALLOW_NUL, &problem);
    if (!parsed)
        fuzz_fail("the reply %.200s is not JSON: %s", text, problem.text);
    json_decref(parsed);
    return Q8_OK;
}

q8_status fuzz_text_routes(q8_passes *passes, q8_bytes input, q8_error *err)
{
    static const struct {
        const char *line;
        const q8_codec *codec;
        q8_task task;
    } routes[] = {
        {"openai\n", &q8_codec_openai_embeddings, Q8_TASK_EMBED},
        {"embed\n", &q8_codec_tei_embed, Q8_TASK_EMBED},
        {"tokenize\n", NULL, Q8_TASK_EMBED},
        {"rerank\n", &q8_codec_tei_rerank, Q8_TASK_RERANK},
        {"cohere\n", &q8_codec_cohere_rerank, Q8_TASK_RERANK},
        {"predict\n", &q8_codec_tei_predict, Q8_TASK_CLASSIFY},
        {"infer\n", &q8_codec_infer_texts, Q8_TASK_CLASSIFY},
        {"v2\n", &q8_codec_v2, Q8_TASK_CLASSIFY},
    };
    for (size_t i = 0; i < Q8_LENGTH(routes); i++) {
        if (!q8_starts_with(input.data, input.size, routes[i].line))
            continue;
        const size_t length = strlen(routes[i].line);
        const q8_bytes rest = {(const char *)input.data + length, input.size - length};
        const q8_model *model = model_for(routes[i].task);
        return routes[i].codec == &q8_codec_v2 ? fuzz_v2_model(passes, model, rest, err)
                                               : run(passes, routes[i].codec, model, rest, err);
    }
    return q8_fail(err, Q8_ENOTFOUND, "the first line names no codec");
}
