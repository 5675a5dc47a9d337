/*
 * The scan has checked the brackets and counted the commas, so brackets are passed like white space
 * here, and there cannot be more numbers than the shape has room for.
 */
#include "proto/formats/decimal_quick.h"
#include "proto/formats/numbers.h"
#include "proto/formats/slicing.h"
#include "proto/formats/text.h"

enum { TILE_BYTES = 32 << 10, NUMBER_NS = 10 };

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
                       "null is not a number; write NaN, Infinity or -Infinity if one is meant");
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
    size_t place; /* of the next number in `data` */
} converting;

static inline void store_integer(void *data, size_t place, q8_dtype dtype, int64_t value)
{
    if (dtype == Q8_INT32)
        ((int32_t *)data)[place] = (int32_t)value;
    else
        ((uint8_t *)data)[place] = (uint8_t)value;
}

/* Converts any number that the quick functions decline. */
static q8_status convert_exactly(const converting *job, const char **at, size_t place,
                                 q8_error *err)
{
    const q8_element *element = job->how.element;
    q8_decimal number;
    Q8_TRY(read_decimal(job->numbers, *at, &number, err));
    *at = number.end;
    if (element->dtype == Q8_FLOAT32)
        return q8_decimal_float(&number, (float *)job->data + place, err);
    int64_t value = 0;
    if (q8_decimal_integer(&number, element->min, element->max, &value, err) != Q8_OK)
        return q8_fail_in(err, "as %s", q8_dtype_name(element->dtype));
    store_integer(job->data, place, element->dtype, value);
    return Q8_OK;
}

/* Converts the number at the cursor, whatever its form, and passes what follows it. */
static q8_status convert_one(converting *job, q8_error *err)
{
    job->at = start_of_number(job->at);
    if (convert_exactly(job, &job->at, job->place, err) == Q8_OK)
        return Q8_OK;
    const size_t columns = job->count / job->stride;
    q8_error_at_element(err, &job->how.shape,
                        job->place % job->stride * columns + job->place / job->stride);
    return q8_failure(err);
}

static inline size_t next_place(size_t place, size_t stride, size_t count)
{
    place += stride;
    return place < count ? place : place - count + 1;
}

static inline const char *convert_quickly(const char *at, const q8_element *element, void *data,
                                          size_t place)
{
    if (element->dtype == Q8_FLOAT32)
        return q8_quick_float(at, (float *)data + place);
    int64_t value;
    at = q8_quick_integer(at, &value);
    store_integer(data, place, element->dtype, value);
    return value < element->min || value > element->max ? NULL : at;
}

/*
 * Converts usual numbers for as long as a comma follows each. Returns true if it stopped at the
 * end of a number, and false if before one.
 */
static bool convert_run(converting *job, const char *stop)
{
    const q8_bytes *document = job->numbers->document;
    const char *readable = (const char *)document->data + document->size;
    const q8_element element = *job->how.element;
    const size_t stride = job->stride;
    const size_t count = job->count;
    void *data = job->data;
    size_t place = job->place;
    const char *at = job->at;
    const char *end = NULL;
    for (;; at = end + 1, place = next_place(place, stride, count)) {
        at = start_of_number(at);
        end =
            readable - at > Q8_QUICK_READ_BYTES ? convert_quickly(at, &element, data, place) : NULL;
        if (!end || *end != ',' || end >= stop)
            break;
    }
    job->at = end ? end : at;
    job->place = place;
    return end != NULL;
}

static q8_status convert_tiles(void *context, size_t begin, size_t end, void *scratch,
                               q8_error *err)
{
    (void)begin, (void)scratch;
    converting *job = context;
    const q8_numbers *numbers = job->numbers;
    const size_t length = (size_t)(numbers->end - numbers->text);
    const char *stop = numbers->text + q8_min(end * TILE_BYTES, length);
    while (job->at < stop) {
        if (!convert_run(job, stop))
            Q8_TRY(convert_one(job, err));
        Q8_TRY(pass_separator(numbers, &job->at, err));
        job->place = next_place(job->place, job->stride, job->count);
    }
    return Q8_OK;
}

q8_status q8_numbers_convert(q8_work *work, const q8_numbers *numbers, const q8_conversion *how,
                             void **data, q8_error *err)
{
    const size_t count = q8_shape_count(&how->shape);
    *data = q8_alloc(work->arena, q8_mul(count, q8_dtype_size(how->element->dtype)), err);
    if (!*data)
        return q8_failure(err);
    if (!count)
        return Q8_OK;
    converting job = {.numbers = numbers,
                      .how = *how,
                      .data = *data,
                      .count = count,
                      .stride = how->transpose ? how->shape.dims[0] : 1,
                      .at = numbers->text};
    const q8_pass pass = {.run = convert_tiles,
                          .context = &job,
                          .tiles = q8_ceil_div((size_t)(numbers->end - numbers->text), TILE_BYTES),
                          .cost_ns = count * NUMBER_NS,
                          .is_serial = true,
                          .place = how->place};
    return q8_run_or_add(work, pass, sizeof job, count <= Q8_SMALL_TENSOR, err);
}
