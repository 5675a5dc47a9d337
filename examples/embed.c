/* Runs a linear layer in this process, with the installed libq8:
 *
 *     cc embed.c $(pkg-config --cflags --libs q8) -o embed && ./embed
 */
#include <q8/linear.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROWS = 2, INPUTS = 3, OUTPUTS = 2 };

static int report(const q8_error *err)
{
    fprintf(stderr, "%s: %s\n", q8_status_name(err->status), err->message);
    return EXIT_FAILURE;
}

int main(void)
{
    const float weight[OUTPUTS * INPUTS] = {1, 2, 3, 4, 5, 6};
    const float bias[OUTPUTS] = {0.5F, 0};
    const float input[ROWS * INPUTS] = {1, 0, -1, 2, 2, 2};
    float output[ROWS * OUTPUTS];

    /* The weights are quantized and packed once, for any number of runs and threads. */
    q8_linear *layer;
    q8_error err;
    if (q8_linear_create(OUTPUTS, INPUTS, weight, bias, &layer, &err) != Q8_OK)
        return report(&err);
    printf("running on %s\n", q8_linear_isa(layer));

    const q8_status status = q8_linear_run(layer, ROWS, input, output, &err);
    q8_linear_free(layer);
    if (status != Q8_OK)
        return report(&err);
    for (size_t row = 0; row < ROWS; row++)
        printf("%.9g %.9g\n", output[row * OUTPUTS], output[row * OUTPUTS + 1]);
    return EXIT_SUCCESS;
}
