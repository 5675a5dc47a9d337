/* Times reading a JSON request and writing a JSON reply of 768 floats. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "proto/formats/write.h"
#include "tests/unit/suite.h"

enum {
    WIDTH = 768,
    REQUESTS = 128, /* too many for a branch predictor to learn */
    ROUNDS = 200,
};

static float rows[REQUESTS][WIDTH];
static char bodies[REQUESTS][WIDTH * 32];
static size_t body_sizes[REQUESTS];

static float normal(uint64_t *seed)
{
    const double radius = sqrt(-2 * log((double)(next_random(seed) >> 11 | 1) * 0x1p-53));
    return (float)(radius * cos(2 * M_PI * (double)(next_random(seed) >> 11) * 0x1p-53));
}

static void make_bodies(int digits)
{
    uint64_t seed = 1;
    for (size_t r = 0; r < REQUESTS; r++) {
        char *at = bodies[r] + sprintf(bodies[r], "{\"input\": [[");
        for (size_t i = 0; i < WIDTH; i++) {
            rows[r][i] = normal(&seed);
            at += sprintf(at, "%.*g%s", digits, rows[r][i], i + 1 < WIDTH ? ", " : "]]}");
        }
        body_sizes[r] = (size_t)(at - bodies[r]);
    }
}

static q8_status read_request(q8_passes *passes, size_t index, q8_error *err)
{
    q8_body body;
    q8_tensor tensor;
    Q8_TRY(q8_read_body(passes, bodies[index], body_sizes[index], &body, err));
    Q8_TRY(q8_passes_finish(passes, err));
    return q8_value_tensor(passes, q8_value_member(&body.root, "input"),
                           (q8_tensor_reading){.bare_dtype = Q8_FLOAT32}, NULL, &tensor, err);
}

static q8_status write_reply(q8_passes *passes, size_t index, q8_error *err)
{
    const q8_tensor tensor = {.dtype = Q8_FLOAT32, .shape = {2, {1, WIDTH}}, .data = rows[index]};
    q8_output out = {.arena = passes->arena};
    return q8_write_json_tensor(passes, &out, &tensor, err);
}

static double now_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

static int compare_times(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void measure(const char *name, q8_status (*task)(q8_passes *, size_t, q8_error *))
{
    double times[ROUNDS];
    for (size_t round = 0; round < ROUNDS; round++) {
        const double start = now_ns();
        for (size_t index = 0; index < REQUESTS; index++) {
            q8_arena arena = {0};
            q8_passes passes = {.arena = &arena};
            q8_error err;
            if (task(&passes, index, &err) != Q8_OK) {
                fprintf(stderr, "%s: %s\n", name, err.message);
                exit(EXIT_FAILURE);
            }
            q8_arena_release(&arena);
        }
        times[round] = (now_ns() - start) / REQUESTS;
    }
    qsort(times, ROUNDS, sizeof *times, compare_times);
    const double median = times[ROUNDS / 2];
    printf("%-16s %6.2f us  %5.1f ns a float\n", name, median / 1000, median / WIDTH);
}

int main(void)
{
    make_bodies(9);
    measure("read, 9 digits", read_request);
    make_bodies(17);
    measure("read, 17 digits", read_request);
    measure("write", write_reply);
    return EXIT_SUCCESS;
}
