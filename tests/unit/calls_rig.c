#include "calls_rig.h"

#include <stdio.h>
#include <stdlib.h>

#include "kernels/isa/isa.h"
#include "proto/api/native.h"
#include "proto/import/document.h"
#include "proto/import/load.h"

static q8_model *models[8];
static test_call *calls[4096];
static size_t model_count, call_count;

const q8_runtime *test_runtime(void)
{
    static q8_runtime runtime;
    if (!runtime.engine.isa)
        runtime.engine.isa = q8_isa_usable(0);
    return &runtime;
}

static void release(void)
{
    while (call_count) {
        test_call *call = calls[--call_count];
        q8_reply_release(&call->reply);
        q8_arena_release(&call->arena);
    }
    while (model_count)
        q8_model_release(models[--model_count]);
}

TCase *calls_case(const char *name, Suite **suite)
{
    TCase *cases = formats_case(name, suite);
    tcase_add_checked_fixture(cases, NULL, release); /* it runs before the arena is released */
    return cases;
}

/* `lengths` is the rest of "<2,3>", from the "<" or a comma. */
static void write_array(FILE *out, const char *lengths)
{
    static uint64_t random_state;
    if (*lengths == '>') {
        fputc((int)('1' + next_random(&random_state) % 9), out);
        return;
    }
    char *rest;
    const long length = strtol(lengths + 1, &rest, 10);
    for (long i = 0; i < length; i++) {
        fputc(i ? ',' : '[', out);
        write_array(out, rest);
    }
    fputc(']', out);
}

char *expanded(const char *text)
{
    char *written;
    size_t size;
    FILE *out = open_memstream(&written, &size);
    ck_assert_ptr_nonnull(out);
    for (const char *at = text; *at; at++) {
        if (*at == '<') {
            write_array(out, at);
            at += strcspn(at, ">");
        } else {
            fputc(*at, out);
        }
    }
    fclose(out);
    char *copy = json(written);
    free(written);
    return copy;
}

static void read_document(const char *document, q8_body *body, q8_value *query)
{
    ASSERT_OK(read_body(text_bytes(expanded(document)), 0, body));
    ASSERT_OK(q8_read_query(&arena, "", query, &err));
}

q8_graph *read_graph(const char *document)
{
    q8_body body;
    q8_value query;
    q8_document parts;
    q8_graph *graph = q8_alloc(&arena, sizeof *graph, &err);
    read_document(document, &body, &query);
    ASSERT_OK(q8_document_read(&arena, &body, &query, &parts, &err));
    ASSERT_OK(q8_document_graph(&passes, &parts, NULL, NULL, graph, &err));
    ASSERT_OK(q8_passes_finish(&passes, &err));
    return graph;
}

const q8_model *load_model(const char *document)
{
    static q8_budget budget = {.limit = SIZE_MAX};
    q8_body body;
    q8_value query;
    ck_assert_uint_lt(model_count, Q8_LENGTH(models));
    q8_model **model = &models[model_count++];
    read_document(document, &body, &query);
    ASSERT_OK(q8_model_load(&passes, &test_runtime()->engine, &budget, &body, &query,
                            Q8_PRECISION_INT8, model, &err));
    ASSERT_OK(q8_passes_finish(&passes, &err));
    return *model;
}

test_call *new_call(const q8_model *model, const char *body, const char *query)
{
    ck_assert_uint_lt(call_count, Q8_LENGTH(calls));
    test_call *made = calls[call_count++] = q8_alloc_zeroed(&arena, 1, sizeof *made, &err);
    const char *text = expanded(body);
    made->passes.arena = made->reply.body.arena = &made->arena;
    made->call = (q8_call){
        .runtime = test_runtime(),
        .codec = &q8_codec_infer,
        .passes = &made->passes,
        .message = {{q8_copy(&made->arena, text, strlen(text), &err), strlen(text)}, query},
        .reply = &made->reply,
        .model = model,
    };
    return made;
}

void assert_lone_reply(test_call *finished, const char *body)
{
    test_call *lone = new_call(finished->call.model, body, finished->call.message.query);
    ASSERT_OK(q8_call_begin(&lone->call, &err));
    ASSERT_OK(q8_passes_finish(&lone->passes, &err));
    const q8_bytes got = joined(&finished->reply.body);
    const q8_bytes expected = joined(&lone->reply.body);
    ck_assert_msg(got.size == expected.size && memcmp(got.data, expected.data, got.size) == 0,
                  "%.300s\nis not the lone reply\n%.300s", (const char *)got.data,
                  (const char *)expected.data);
}
