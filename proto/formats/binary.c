#include "proto/formats/binary.h"

#include <math.h>

#include "proto/base/bytes.h"
#include "proto/base/slicing.h"

enum {
    RUN = 256,      /* elements converted at a time, on the stack */
    TILE_RUNS = 64, /* when transposing, these are rows that share their cache lines */
    LARGEST_ELEMENT = 8,
    COPY_NS = 1,
    CONVERT_NS = 2,
    GATHER_NS = 4,
};

q8_status q8_binary_value(q8_arena *arena, const q8_binary *binary, size_t size, q8_value *out,
                          q8_error *err)
{
    const q8_element *element = binary->element;
    const size_t needed =
        element ? q8_size_mul(q8_shape_count(&binary->shape), element->size) : size;
    if (needed != size)
        return q8_fail(err, Q8_EMALFORMED, "%s of shape %s takes %s%zu bytes, but there are %zu",
                       element->name, q8_shape_print(&binary->shape).text,
                       needed == SIZE_MAX ? "over " : "", needed, size);
    q8_binary *copy = q8_copy(arena, binary, sizeof *binary, err);
    Q8_TRY_ALLOC(copy, err);
    copy->size = size;
    *out = (q8_value){.kind = Q8_VALUE_BINARY, .binary = copy};
    return Q8_OK;
}

q8_status q8_binary_check_type(const q8_binary *binary, q8_error *err)
{
    static const char booleans[] =
        "booleans may be data, but nothing else; convert them to float32, or a mask to "
        "numpy.flatnonzero(mask)";
    static const char strings[] =
        "it holds strings; convert quoted numbers with x.astype('float32')";
    static const struct {
        const char *start, *advice;
    } known[] = {
        {"O", "it holds pickled Python objects, as NumPy makes of a DataFrame with columns of "
              "mixed types, of a sparse matrix, or of rows of unequal length; save "
              "df.to_numpy('float32'), matrix.toarray(), or for labels x.astype(str)"},
        {"record", "it has named fields, as df.to_records() makes; save df.to_numpy('float32'), or "
                   "numpy.lib.recfunctions.structured_to_unstructured(x, 'float32')"},
        {"V2", "it is probably bfloat16, which .npy cannot name; "
               "save x.astype('float32'), or use safetensors"},
        {"b1", booleans},
        {"BOOL", booleans},
        {"U", strings},
        {"S", strings},
        {"", "expected floats of 16 to 64 bits, or integers"},
    };
    if (binary->element && binary->element != &q8_booleans)
        return Q8_OK;
    const char *code = binary->type_name + strspn(binary->type_name, "<>|=");
    size_t i = 0;
    while (!q8_starts_with(code, strlen(code), known[i].start))
        i++;
    return q8_fail(err, Q8_ETYPE, "the element type '%.32s' is not supported: %s",
                   binary->type_name, known[i].advice);
}

q8_binary q8_binary_slice(const q8_binary *binary, size_t index)
{
    q8_binary slice = *binary;
    slice.shape.rank--;
    memcpy(slice.shape.dims, binary->shape.dims + 1, (size_t)slice.shape.rank * sizeof(size_t));
    const size_t count = q8_shape_count(&slice.shape);
    if (count && binary->column_major_stride) {
        slice.data += index * binary->column_major_stride;
        slice.column_major_stride *= binary->shape.dims[0];
    } else {
        slice.data += index * count * binary->element->size;
    }
    return slice;
}

static inline void gather_sized(const char *base, const size_t *offsets, size_t count, size_t size,
                                bool swap, char *out)
{
    for (size_t i = 0; i < count; i++) {
        uint64_t element = q8_load(base + offsets[i], size);
        element = swap ? __builtin_bswap64(element) >> (64 - 8 * size) : element;
        memcpy(out + i * size, &element, size);
    }
}

/* Collects elements in little-endian order. Each size gets a loop of its own. */
static void gather(const q8_binary *source, const char *base, const size_t *offsets, size_t count,
                   char *out)
{
    const size_t size = source->element->size;
    if (size == 1)
        gather_sized(base, offsets, count, 1, false, out);
    else if (size == 2)
        gather_sized(base, offsets, count, 2, source->is_big_endian, out);
    else if (size == 4)
        gather_sized(base, offsets, count, 4, source->is_big_endian, out);
    else
        gather_sized(base, offsets, count, 8, source->is_big_endian, out);
}

double q8_binary_first(const q8_binary *binary)
{
    char element[LARGEST_ELEMENT];
    double value;
    gather(binary, binary->data, &(size_t){0}, 1, element);
    binary->element->widen(element, 1, &value);
    return value;
}

/* The output is a matrix: of one row, unless the source is column-major. */
typedef struct {
    q8_binary source;
    const q8_element *target;
    bool transpose;
    char *out;
    size_t rows, columns;
    size_t tile_columns;
} converting;

/* These two return the index of the first value that does not fit, or `count`. */

static size_t narrow_to_float32(const double *values, size_t count, float *out)
{
    int has_infinity = 0;
    for (size_t i = 0; i < count; i++) {
        out[i] = (float)values[i];
        has_infinity |= fabsf(out[i]) == INFINITY;
    }
    for (size_t i = 0; has_infinity && i < count; i++)
        if (isinf(out[i]) && !isinf(values[i]))
            return i;
    return count;
}

static size_t narrow_to_int32(const double *values, size_t count, int32_t *out)
{
    for (size_t i = 0; i < count; i++) {
        if (!(values[i] >= INT32_MIN && values[i] <= INT32_MAX) || values[i] != (int32_t)values[i])
            return i;
        out[i] = (int32_t)values[i];
    }
    return count;
}

static q8_status report_misfit(const converting *self, size_t index, double value, q8_error *err)
{
    if (value != floor(value))
        q8_error_set(err, Q8_ETYPE, "%.9g is not a whole number", value);
    else
        q8_error_set(err, Q8_EOVERFLOW, "%.16g does not fit %s%s", value, self->target->name,
                     self->target->dtype == Q8_INT32 ? "; send such numbers as floats" : "");
    q8_shape written = self->source.shape;
    if (self->transpose) {
        const size_t rows = written.dims[0];
        const size_t columns = written.dims[1];
        written = (q8_shape){2, {columns, rows}};
        index = index % columns * rows + index / columns;
    }
    q8_error_at_element(err, &written, index);
    return q8_failure(err);
}

/* Converts up to RUN little-endian elements, which belong at `index` of the result. */
static q8_status convert_run(const converting *self, const char *elements, size_t count,
                             size_t index, void *out, q8_error *err)
{
    if (self->source.element == self->target) {
        memcpy(out, elements, count * self->target->size);
        return Q8_OK;
    }
    double values[RUN];
    self->source.element->widen(elements, count, values);
    const size_t fitting = self->target->dtype == Q8_FLOAT32 ? narrow_to_float32(values, count, out)
                                                             : narrow_to_int32(values, count, out);
    return fitting == count ? Q8_OK : report_misfit(self, index + fitting, values[fitting], err);
}

/* The offset of a column's element in the first row. */
static size_t column_offset(const q8_binary *source, size_t column)
{
    if (!source->column_major_stride)
        return column * source->element->size;
    const size_t *dims = source->shape.dims;
    size_t offset = 0;
    for (int axis = source->shape.rank - 1; axis > 1; axis--) {
        offset = (offset + column % dims[axis]) * dims[axis - 1];
        column /= dims[axis];
    }
    return (offset + column) * dims[0] * source->column_major_stride;
}

/* Converts a part of up to RUN columns, into rows that are `stride` elements apart. */
static q8_status convert_block(const converting *self, q8_matrix_part part, char *out,
                               size_t stride, q8_error *err)
{
    const q8_binary *source = &self->source;
    const bool is_gathered = source->column_major_stride || source->is_big_endian;
    const size_t row_stride = source->column_major_stride ? source->column_major_stride
                                                          : self->columns * source->element->size;
    size_t offsets[RUN];
    for (size_t i = 0; is_gathered && i < part.columns; i++)
        offsets[i] = column_offset(source, part.column + i);
    for (size_t row = part.row; row < part.row + part.rows; row++) {
        char gathered[RUN * LARGEST_ELEMENT];
        const char *start = source->data + row * row_stride;
        if (is_gathered)
            gather(source, start, offsets, part.columns, gathered);
        Q8_TRY(convert_run(self,
                           is_gathered ? gathered : start + column_offset(source, part.column),
                           part.columns, row * self->columns + part.column,
                           out + (row - part.row) * stride * self->target->size, err));
    }
    return Q8_OK;
}

static q8_status convert_part(const converting *self, q8_matrix_part part, char *out, size_t stride,
                              q8_error *err)
{
    for (size_t done = 0; done < part.columns; done += RUN) {
        const q8_matrix_part block = {part.row, part.rows, part.column + done,
                                      q8_min(RUN, part.columns - done)};
        Q8_TRY(convert_block(self, block, out + done * self->target->size, stride, err));
    }
    return Q8_OK;
}

static q8_status convert_tiles(void *context, size_t begin, size_t end, void *scratch,
                               q8_error *err)
{
    (void)scratch;
    const converting *self = context;
    const size_t across = q8_ceil_div(self->columns, self->tile_columns);
    for (size_t tile = begin; tile < end; tile++) {
        const size_t row = tile / across * TILE_RUNS;
        const size_t column = tile % across * self->tile_columns;
        const q8_matrix_part part = {row, q8_min(TILE_RUNS, self->rows - row), column,
                                     q8_min(self->tile_columns, self->columns - column)};
        char *out = self->out + (row * self->columns + column) * self->target->size;
        Q8_TRY(convert_part(self, part, out, self->columns, err));
    }
    return Q8_OK;
}

/* The same bytes seen as the transpose: row-major and column-major order trade places. */
static void transpose_view(q8_binary *matrix)
{
    matrix->shape = (q8_shape){2, {matrix->shape.dims[1], matrix->shape.dims[0]}};
    matrix->column_major_stride = matrix->column_major_stride ? 0 : matrix->element->size;
}

static q8_status start_converting(const q8_binary *binary, const q8_conversion *how,
                                  converting *self, q8_error *err)
{
    *self = (converting){.source = *binary, .target = how->element, .transpose = how->transpose};
    q8_binary *source = &self->source;
    if (how->transpose && source->column_major_stride > source->element->size)
        return q8_fail(err, Q8_EINVAL, "a slice of a Fortran-order array cannot be transposed");
    if (how->transpose)
        transpose_view(source);
    if (q8_shape_count(&source->shape) <= 1)
        source->column_major_stride = 0;
    return Q8_OK;
}

static bool is_usable_in_place(const converting *self)
{
    const q8_binary *source = &self->source;
    return source->element == self->target && !source->column_major_stride &&
           !source->is_big_endian && (uintptr_t)source->data % self->target->size == 0;
}

q8_status q8_binary_convert(q8_passes *passes, const q8_binary *binary, const q8_conversion *how,
                            void **data, q8_error *err)
{
    converting self;
    Q8_TRY(start_converting(binary, how, &self, err));
    const q8_binary *source = &self.source;
    if (is_usable_in_place(&self)) {
        *data = (void *)source->data;
        return Q8_OK;
    }
    const size_t count = q8_shape_count(&source->shape);
    const bool is_gathered = source->column_major_stride || source->is_big_endian;
    const bool is_copy = source->element == self.target;
    *data = self.out = q8_alloc(passes->arena, q8_size_mul(count, self.target->size), err);
    Q8_TRY_ALLOC(self.out, err);
    if (!count)
        return Q8_OK;
    self.rows = source->column_major_stride ? source->shape.dims[0] : 1;
    self.columns = count / self.rows;
    self.tile_columns = RUN * (TILE_RUNS / q8_min(self.rows, TILE_RUNS));
    const q8_pass pass = {
        .run = convert_tiles,
        Q8_COPY_OF(self),
        .tiles = q8_ceil_div(self.rows, TILE_RUNS) * q8_ceil_div(self.columns, self.tile_columns),
        .cost_ns = count * ((is_copy ? COPY_NS : CONVERT_NS) + (is_gathered ? GATHER_NS : 0)),
        .error_prefix = how->error_prefix,
    };
    return q8_passes_run_or_add(passes, &pass, count <= Q8_SMALL_TENSOR, err);
}

/* ---- Converting later ---- */

typedef struct {
    q8_unconverted matrix; /* first, so that its address is this record's */
    converting self;
    const q8_binary *binary;
    q8_conversion how;
} deferral;

static q8_status read_part(const q8_unconverted *matrix, q8_matrix_part part, float *out,
                           q8_error *err)
{
    const deferral *later = (const deferral *)matrix;
    Q8_TRY_IN(convert_part(&later->self, part, (char *)out, part.columns, err), err, "%s",
              later->how.error_prefix);
    return Q8_OK;
}

q8_status q8_binary_defer(q8_arena *arena, const q8_binary *binary, const q8_conversion *how,
                          q8_tensor *tensor, q8_error *err)
{
    deferral later = {.matrix.read = read_part, .binary = binary, .how = *how};
    Q8_TRY(start_converting(binary, how, &later.self, err));
    if (is_usable_in_place(&later.self)) {
        tensor->data = (void *)binary->data;
        return Q8_OK;
    }
    later.self.columns = tensor->shape.dims[1];
    later.how.error_prefix = q8_copy(arena, how->error_prefix, strlen(how->error_prefix), err);
    tensor->unconverted = later.how.error_prefix ? q8_copy(arena, &later, sizeof later, err) : NULL;
    return tensor->unconverted ? Q8_OK : q8_failure(err);
}

q8_status q8_tensor_convert(q8_passes *passes, q8_tensor *tensor, q8_error *err)
{
    const deferral *later = (const deferral *)tensor->unconverted;
    if (!later)
        return Q8_OK;
    tensor->unconverted = NULL;
    return q8_binary_convert(passes, later->binary, &later->how, &tensor->data, err);
}
