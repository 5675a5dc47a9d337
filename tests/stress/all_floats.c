/* Prints every float32 as JSON and reads it back, through the functions that the server uses. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/base/bytes.h"
#include "proto/formats/write.h"

enum { BATCH = Q8_SMALL_TENSOR };

static q8_status print(q8_passes *passes, float *values, size_t count, char **text, q8_error *err)
{
    const q8_tensor tensor = {.dtype = Q8_FLOAT32, .shape = {1, {count}}, .data = values};
    q8_output out = {.arena = passes->arena};
    Q8_TRY(q8_write_json_data(passes, &out, &tensor, true, err));
    *text = q8_output_join(&out, err);
    return *text ? Q8_OK : q8_failure(err);
}

static q8_status check_batch(q8_arena *arena, uint32_t first, q8_error *err)
{
    float values[BATCH];
    for (uint32_t i = 0; i < BATCH; i++)
        memcpy(&values[i], &(uint32_t){first + i}, sizeof *values);
    q8_passes passes = {.arena = arena};
    char *text = NULL;
    Q8_TRY(print(&passes, values, BATCH, &text, err));
    if (!isfinite(values[0])) {
        const bool all_null =
            strlen(text) == BATCH * strlen("null,") + 1 && !strpbrk(text, "0123456789");
        return all_null ? Q8_OK : q8_fail(err, Q8_EINVAL, "expected nulls, not %.64s", text);
    }
    q8_value value;
    q8_tensor back;
    Q8_TRY(q8_read_json_text(arena, text, &value, err));
    Q8_TRY(q8_value_tensor(&passes, &value, (q8_tensor_reading){.bare_dtype = Q8_FLOAT32}, NULL,
                           &back, err));
    if (q8_tensor_count(&back) != BATCH)
        return q8_fail(err, Q8_EINVAL, "%zu numbers came back", q8_tensor_count(&back));
    const float *read = back.data;
    for (uint32_t i = 0; i < BATCH; i++)
        if (q8_load(&read[i], sizeof *read) != first + i)
            return q8_fail(err, Q8_EINVAL, "%a came back as %a", values[i], read[i]);
    return Q8_OK;
}

int main(void)
{
    for (uint64_t first = 0; first <= UINT32_MAX; first += BATCH) {
        q8_arena arena = {0};
        q8_error err;
        const q8_status status = check_batch(&arena, (uint32_t)first, &err);
        q8_arena_release(&arena);
        if (status != Q8_OK) {
            printf("FAILED from 0x%08x: %s\n", (unsigned)first, err.message);
            return EXIT_FAILURE;
        }
    }
    puts("Every finite float32 reads back the same, and every other one prints as null.");
    return EXIT_SUCCESS;
}
