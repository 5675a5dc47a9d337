/*
 * The scan has checked the brackets and counted the commas, so brackets are passed like white space
 * here, and there cannot be more numbers than the shape has room for.
 */
#include <math.h>

#include "proto/base/slicing.h"
#include "proto/json/advice.h"
#include "proto/json/decimal_quick.h"
#include "proto/json/numbers.h"

enum { TILE_BYTES = 32 << 10, NUMBER_NS = 14 };

static inline const char *start_of_number(const char *at)
{
    while (q8_is_space(*at) || *at == '[')
        at++;
    return at;
}

/* Moves from the end of a number to just after the next comma, or to the end of all. */
static q8_status pass_separator(const q8_numbers *numbers, const char **cursor, q8_error *err)
{
    const char *at = *cursor;
    while (at < numbers->end && (q8_is_space(*at) || *at == ']'))
        at++;
    if (at < numbers->end && *at != ',')
        return q8_fail_syntax(err, *numbers->document, at, "expected ',' or ']'");
    *cursor = at + (at < numbers->end);
    return Q8_OK;
}

static q8_status read_decimal(const q8_numbers *numbers, const char *at, q8_decimal *out,
                              q8_error *err)
{
    if (q8_decimal_read(at, numbers->end, out))
        return Q8_OK;
    if (*at == 'n')
        return q8_fail(err, Q8_ETYPE,
                       "null is not a number; pandas and JavaScript write it for a missing or "
                       "infinite value, so fill that in, as df.fillna(0) does, or write NaN, "
                       "Infinity or -Infinity if one is meant");
    return q8_fail_syntax(err, *numbers->document, at, "expected a number such as -0.5 or 1e-3");
}

q8_status q8_numbers_integers(const q8_numbers *numbers, int64_t min, int64_t max, int64_t *out,
                              q8_error *err)
{
    const size_t count = numbers->rank ? numbers->dims[0] : 1;
    const char *at = numbers->text;
    for (size_t i = 0; i < count; i++) {
        q8_decimal number;
        Q8_TRY(read_decimal(numbers, start_of_number(at), &number, err));
        Q8_TRY(q8_decimal_integer(&number, min, max, &out[i], err));
        at = number.end;
        Q8_TRY(pass_separator(numbers, &at, err));
    }
    return Q8_OK;
}

typedef struct {
    const q8_numbers *numbers;
    q8_conversion how;
    void *data;
    size_t count;
    size_t stride; /* between the places of consecutive numbers: over 1 to transpose */
    const char *at;
    size_t position; /* of the next number in `data` */
} converting;

static inline void store_integer(void *data, size_t position, q8_dtype dtype, int64_t value)
{
    if (dtype == Q8_INT32)
        ((int32_t *)data)[position] = (int32_t)value;
    else
        ((uint8_t *)data)[position] = (uint8_t)value;
}

/* Converts any number that the quick functions decline. */
static q8_status convert_exactly(const converting *self, const char **at, size_t position,
                                 q8_error *err)
{
    const q8_element *element = self->how.element;
    q8_decimal number;
    Q8_TRY(read_decimal(self->numbers, *at, &number, err));
    *at = number.end;
    if (element->dtype == Q8_FLOAT32)
        return q8_decimal_float(&number, (float *)self->data + position, err);
    int64_t value = 0;
    Q8_TRY_IN(q8_decimal_integer(&number, element->min, element->max, &value, err), err, "as %s",
              q8_dtype_name(element->dtype));
    store_integer(self->data, position, element->dtype, value);
    return Q8_OK;
}

/* The same, with the position of the element in any failure. */
static q8_status convert_element(const converting *self, const char **at, size_t position,
                                 q8_error *err)
{
    if (convert_exactly(self, at, position, err) == Q8_OK)
        return Q8_OK;
    const size_t columns = self->count / self->stride;
    q8_error_at_element(err, &self->how.shape,
                        position % self->stride * columns + position / self->stride);
    return q8_failure(err);
}

static inline size_t next_position(size_t position, size_t stride, size_t count)
{
    position += stride;
    return position < count ? position : position - count + 1;
}

/* Usual numbers with only a comma and white space between them. */
typedef struct {
    const char *starts[Q8_QUICK_BLOCK];
    int64_t integers[Q8_QUICK_BLOCK];
    q8_float_block floats;
} number_run;

Q8_ALWAYS_INLINE const char *read_quickly(const char *at, bool is_float, number_run *run,
                                          size_t index)
{
    return is_float ? q8_quick_float(at, &run->floats, index)
                    : q8_quick_integer(at, &run->integers[index]);
}

/* The same from a padded copy, for a number in the last few bytes of the document. */
__attribute__((noinline)) static const char *
read_near_end(const char *at, size_t left, bool is_float, number_run *run, size_t index)
{
    char padded[Q8_QUICK_READ_BYTES] = {0};
    const char *end = read_quickly(memcpy(padded, at, left), is_float, run, index);
    return end ? at + (end - padded) : NULL;
}

/* Returns how many numbers it has read, and leaves the cursor at the end of the last. */
Q8_ALWAYS_INLINE size_t read_run(converting *self, bool is_float, number_run *run)
{
    const q8_bytes *document = self->numbers->document;
    const char *readable = (const char *)document->data + document->size;
    const char *last = self->numbers->end;
    const char *end = self->at;
    size_t count = 0;
    for (const char *at = self->at; count < Q8_QUICK_BLOCK; at = end + 1) {
        at = run->starts[count] = start_of_number(at);
        const size_t left = (size_t)(readable - at);
        at = left < Q8_QUICK_READ_BYTES ? read_near_end(at, left, is_float, run, count)
                                        : read_quickly(at, is_float, run, count);
        if (!at)
            break;
        count++;
        end = at;
        if (end == last || *end != ',')
            break;
    }
    self->at = end;
    return count;
}

static q8_status store_floats(converting *self, number_run *run, size_t count, q8_error *err)
{
    float values[Q8_QUICK_BLOCK];
    q8_round_floats(&run->floats, count, values);
    size_t position = self->position;
    for (size_t i = 0; i < count;
         i++, position = next_position(position, self->stride, self->count)) {
        ((float *)self->data)[position] = values[i];
        if (!isfinite(values[i]))
            Q8_TRY(convert_element(self, &run->starts[i], position, err));
    }
    self->position = position;
    return Q8_OK;
}

static q8_status store_integers(converting *self, number_run *run, size_t count, q8_error *err)
{
    const q8_element *element = self->how.element;
    for (size_t i = 0; i < count; i++) {
        if (run->integers[i] < element->min || run->integers[i] > element->max)
            return convert_element(self, &run->starts[i], self->position,
                                   err); /* which says what is wrong */
        store_integer(self->data, self->position, element->dtype, run->integers[i]);
        self->position = next_position(self->position, self->stride, self->count);
    }
    return Q8_OK;
}

/* Converts at least one number, and leaves the cursor at the end of the last. */
static q8_status convert_some(converting *self, q8_error *err)
{
    number_run run;
    const bool is_float = self->how.element->dtype == Q8_FLOAT32;
    const size_t count = is_float ? read_run(self, true, &run) : read_run(self, false, &run);
    if (count)
        return (is_float ? store_floats : store_integers)(self, &run, count, err);
    self->at = run.starts[0];
    Q8_TRY(convert_element(self, &self->at, self->position, err));
    self->position = next_position(self->position, self->stride, self->count);
    return Q8_OK;
}

static q8_status convert_tiles(void *context, size_t begin, size_t end, void *scratch,
                               q8_error *err)
{
    (void)begin, (void)scratch;
    converting *self = context;
    const q8_numbers *numbers = self->numbers;
    const size_t length = (size_t)(numbers->end - numbers->text);
    const char *stop = numbers->text + q8_min(end * TILE_BYTES, length);
    while (self->at < stop) {
        Q8_TRY(convert_some(self, err));
        Q8_TRY(pass_separator(numbers, &self->at, err));
    }
    return Q8_OK;
}

q8_status q8_numbers_convert(q8_passes *passes, const q8_numbers *numbers, const q8_conversion *how,
                             void **data, q8_error *err)
{
    const size_t count = q8_shape_count(&how->shape);
    *data = q8_alloc(passes->arena, q8_size_mul(count, q8_dtype_size(how->element->dtype)), err);
    Q8_TRY_ALLOC(*data, err);
    if (!count)
        return Q8_OK;
    converting self = {.numbers = numbers,
                       .how = *how,
                       .data = *data,
                       .count = count,
                       .stride = how->transpose ? how->shape.dims[0] : 1,
                       .at = numbers->text};
    const q8_pass pass = {.run = convert_tiles,
                          Q8_COPY_OF(self),
                          .tiles = q8_ceil_div((size_t)(numbers->end - numbers->text), TILE_BYTES),
                          .cost_ns = count * NUMBER_NS,
                          .is_serial = true,
                          .error_prefix = how->error_prefix};
    return q8_passes_run_or_add(passes, &pass, count <= Q8_SMALL_TENSOR, err);
}
