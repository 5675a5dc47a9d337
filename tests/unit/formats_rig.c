#include "formats_rig.h"

q8_arena arena;
q8_passes passes = {.arena = &arena};
q8_error err;
size_t tiles_run;

void assert_failure(q8_status status, q8_status expected, const char *words)
{
    ck_assert_msg(status != Q8_OK, "expected a failure about: %s", words);
    ck_assert_msg(status == expected && err.status == expected && strstr(err.message, words),
                  "expected %s with \"%s\", got %s: %s", q8_status_name(expected), words,
                  q8_status_name(status), err.message);
}

static void reset(void)
{
    q8_arena_release(&arena);
    arena = (q8_arena){0};
    passes = (q8_passes){.arena = &arena};
    tiles_run = 0;
}

TCase *formats_case(const char *name, Suite **suite)
{
    TCase *cases = tcase_create(name);
    tcase_add_checked_fixture(cases, NULL, reset);
    *suite = suite_create(name);
    suite_add_tcase(*suite, cases);
    return cases;
}

q8_status finish_passes(void)
{
    for (; passes.current; q8_passes_advance(&passes)) {
        const q8_pass *pass = passes.current;
        for (size_t i = 0; i < pass->tiles; i++, tiles_run++) {
            const size_t tile = pass->is_serial ? i : pass->tiles - 1 - i;
            if (q8_passes_run(&passes, tile, tile + 1, NULL, &err) != Q8_OK) {
                passes = (q8_passes){.arena = &arena};
                return q8_failure(&err);
            }
        }
    }
    return Q8_OK;
}

q8_bytes text_bytes(const char *text)
{
    return (q8_bytes){text, strlen(text)};
}

q8_bytes joined(q8_output *out)
{
    ASSERT_OK(finish_passes());
    const char *bytes = q8_output_join(out, &err);
    ck_assert_ptr_nonnull(bytes);
    return (q8_bytes){bytes, q8_output_size(out)};
}

q8_status read_body(q8_bytes bytes, size_t misalignment, q8_body *body)
{
    char *copy = q8_alloc(&arena, misalignment + bytes.size, &err);
    if (!copy)
        return q8_failure(&err);
    memcpy(copy + misalignment, bytes.data, bytes.size);
    Q8_TRY(q8_read_body(&passes, copy + misalignment, bytes.size, body, &err));
    return finish_passes();
}

q8_status read_tensor(const q8_value *value, q8_tensor_reading reading, q8_tensor *tensor)
{
    Q8_TRY(q8_value_tensor(&passes, value, reading, "place", tensor, &err));
    return finish_passes();
}

q8_status tensor_of_body(q8_bytes bytes, q8_tensor_reading reading, q8_tensor *tensor)
{
    q8_body body;
    Q8_TRY(read_body(bytes, 0, &body));
    Q8_TRY(q8_value_attach_qparams(&arena, &body.root, &err));
    const q8_value *x = q8_value_member(&body.root, "x");
    return read_tensor(x ? x : &body.root, reading, tensor);
}

static char *replaced(const char *text, char from, char to)
{
    char *copy = q8_copy(&arena, text, strlen(text), &err);
    for (char *c = copy; (c = strchr(c, from));)
        *c = to;
    return copy;
}

const char *show(const q8_tensor *tensor)
{
    q8_output out = {.arena = &arena};
    ASSERT_OK(q8_write_json_tensor(&passes, &out, tensor, &err));
    return replaced(joined(&out).data, '"', '\'');
}

char *json(const char *text)
{
    return replaced(text, '\'', '"');
}

void fail_each_allocation(q8_status (*task)(q8_bytes), q8_bytes input)
{
    for (long failing = 0;; failing++) {
        fail_allocation_after(failing);
        const q8_status status = task(input);
        passes = (q8_passes){.arena = &arena};
        if (!did_allocation_fail()) {
            ASSERT_OK(status);
            ck_assert_int_gt(failing, 0);
            return;
        }
        assert_failure(status, Q8_ENOMEM, "out of memory");
    }
}
