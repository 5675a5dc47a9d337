/* Writing tensors as JSON. */
#include <string.h>

#include "proto/base/slicing.h"
#include "proto/formats/writers.h"
#include "proto/json/print.h"

enum { TILE_ITEMS = 8192, ITEM_NS = 12 };

/*
 * Nested arrays of items. An item is an element, or the [] of an empty tensor's first empty axis.
 */
typedef struct {
    q8_dtype dtype;
    bool is_empty;
    const void *elements;
    int rank;
    size_t spans[Q8_MAX_RANK]; /* the items in one array of each depth, innermost first */
    size_t count;

    char *text; /* each tile has a chunk, and its own part of this */
    size_t tile_bytes;
    q8_chunk *chunks;
} printing;

static printing lay_out(const q8_tensor *tensor, bool is_flat)
{
    const q8_shape shape = is_flat ? (q8_shape){1, {q8_tensor_count(tensor)}} : tensor->shape;
    printing self = {.dtype = tensor->dtype, .count = 1};
    while (self.rank < shape.rank && shape.dims[self.rank])
        self.rank++;
    self.is_empty = self.rank < shape.rank;
    for (int depth = 0; depth < self.rank; depth++)
        self.spans[depth] = self.count = q8_size_mul(self.count, shape.dims[self.rank - 1 - depth]);
    return self;
}

/* The bytes that printing any `count` consecutive items may touch. */
static size_t text_bound(const printing *self, size_t count)
{
    static const size_t longest[] = {
        [Q8_FLOAT32] = Q8_LONGEST_FLOAT,
        [Q8_INT8] = sizeof "-128" - 1,
        [Q8_UINT8] = sizeof "255" - 1,
        [Q8_INT32] = sizeof "-2147483648" - 1,
    };
    size_t bytes = count * (longest[self->dtype] + 1) + Q8_PRINT_SLACK;
    for (int depth = 0; depth < self->rank; depth++)
        bytes += 2 * (count / self->spans[depth] + 1);
    return bytes;
}

static size_t memory_bound(const q8_tensor *tensor)
{
    const printing self = lay_out(tensor, false);
    const size_t tile_bytes = text_bound(&self, q8_min(self.count, TILE_ITEMS)) + sizeof(q8_chunk);
    return q8_size_mul(q8_ceil_div(self.count, TILE_ITEMS), tile_bytes);
}

/* Parameters as a tensor: one number, or a list. */
static q8_tensor parameter_tensor(q8_dtype dtype, void *data, size_t count)
{
    return (q8_tensor){.dtype = dtype, .shape = {count != 1, {count}}, .data = data};
}

size_t q8_json_text_bound(const q8_tensor *tensor)
{
    const q8_tensor scale = parameter_tensor(Q8_FLOAT32, NULL, tensor->qparams.scale_count);
    const q8_tensor zero = parameter_tensor(Q8_INT32, NULL, tensor->qparams.zero_point_count);
    return q8_size_add(memory_bound(tensor),
                       q8_size_add(memory_bound(&scale), memory_bound(&zero)));
}

static int32_t integer_at(const printing *self, size_t index)
{
    if (self->dtype == Q8_INT32)
        return ((const int32_t *)self->elements)[index];
    return self->dtype == Q8_INT8 ? ((const int8_t *)self->elements)[index]
                                  : ((const uint8_t *)self->elements)[index];
}

/* Prints items with a comma after each. */
static char *print_run(const printing *self, size_t begin, size_t end, char *out)
{
    if (self->dtype == Q8_FLOAT32 && !self->is_empty)
        return q8_print_floats(out, (const float *)self->elements + begin, end - begin);
    for (size_t i = begin; i < end; i++) {
        out = self->is_empty ? stpcpy(out, "[]") : q8_print_integer(out, integer_at(self, i));
        *out++ = ',';
    }
    return out;
}

/* Prints a bracket for each array that has a boundary before item `index`. */
static char *print_brackets(const printing *self, size_t index, char bracket, char *out)
{
    for (int depth = 0; depth < self->rank && index % self->spans[depth] == 0; depth++)
        *out++ = bracket;
    return out;
}

static char *print_items(const printing *self, size_t begin, size_t end, char *out)
{
    const size_t row = self->rank ? self->spans[0] : 1;
    while (begin < end) {
        const size_t stop = q8_min(begin - begin % row + row, end);
        out = print_run(self, begin, stop, print_brackets(self, begin, '[', out));
        out = print_brackets(self, stop, ']', out - 1);
        if (stop < self->count)
            *out++ = ',';
        begin = stop;
    }
    return out;
}

static q8_status print_tiles(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch, (void)err;
    const printing *self = context;
    for (size_t tile = begin; tile < end; tile++) {
        char *text = self->text + tile * self->tile_bytes;
        const size_t stop = q8_min((tile + 1) * TILE_ITEMS, self->count);
        self->chunks[tile].data = text;
        self->chunks[tile].size = (size_t)(print_items(self, tile * TILE_ITEMS, stop, text) - text);
    }
    return Q8_OK;
}

q8_status q8_write_json_data(q8_passes *passes, q8_output *out, const q8_tensor *tensor,
                             bool is_flat, q8_error *err)
{
    printing self = lay_out(tensor, is_flat);
    Q8_TRY(q8_tensor_elements(passes, tensor, &self.elements, err));
    self.tile_bytes = text_bound(&self, q8_min(self.count, TILE_ITEMS));
    if (self.count <= Q8_SMALL_TENSOR) {
        char *text = q8_output_reserve(out, self.tile_bytes);
        if (text)
            q8_output_commit(out, print_items(&self, 0, self.count, text));
        return q8_output_status(out, err);
    }
    const size_t tiles = q8_ceil_div(self.count, TILE_ITEMS);
    self.text = q8_alloc(out->arena, q8_size_mul(tiles, self.tile_bytes), err);
    Q8_TRY_ALLOC(self.text, err);
    self.chunks = q8_output_chunks(out, tiles);
    Q8_TRY(q8_output_status(out, err));
    const q8_pass pass = {
        .run = print_tiles, Q8_COPY_OF(self), .tiles = tiles, .cost_ns = self.count * ITEM_NS};
    return q8_passes_add(passes, &pass, err);
}

static q8_status write_parameter(q8_passes *passes, q8_json *json, const char *key,
                                 q8_tensor parameter, q8_error *err)
{
    if (!q8_tensor_count(&parameter))
        return Q8_OK;
    return q8_write_json_data(passes, q8_json_item(json, key), &parameter, false, err);
}

q8_status q8_write_json_tensor(q8_passes *passes, q8_output *out, const q8_tensor *tensor,
                               q8_error *err)
{
    const q8_qparams *params = &tensor->qparams;
    q8_json json = {.out = out, .is_compact = true};
    q8_json_object(&json, NULL);
    q8_json_string(&json, "dtype", q8_dtype_name(tensor->dtype));
    q8_json_shape(&json, "shape", &tensor->shape, 0);
    Q8_TRY(q8_write_json_data(passes, q8_json_item(&json, "data"), tensor, false, err));
    Q8_TRY(write_parameter(passes, &json, "scale",
                           parameter_tensor(Q8_FLOAT32, params->scale, params->scale_count), err));
    Q8_TRY(write_parameter(passes, &json, "zero_point",
                           parameter_tensor(Q8_INT32, params->zero_point, params->zero_point_count),
                           err));
    if (q8_qparams_per_axis(params) && params->axis != Q8_NO_AXIS)
        q8_json_integer(&json, "axis", params->axis);
    q8_json_close(&json);
    return q8_output_status(out, err);
}
