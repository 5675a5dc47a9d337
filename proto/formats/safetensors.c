/* Reading safetensors files: a length, that much JSON, and data that the tensors cover exactly. */
#include <stdlib.h>

#include "proto/formats/binary.h"
#include "proto/formats/bytes.h"
#include "proto/formats/files.h"
#include "proto/formats/members.h"
#include "proto/formats/slicing.h"

enum { MAX_HEADER_BYTES = 100000000, HEADER_BYTE_NS = 10 };

typedef struct {
    q8_work *work;
    q8_bytes data;
    q8_value header;
    q8_body *out;
} safetensors_reading;

typedef struct {
    size_t begin, end;
    const char *name;
} byte_range;

static q8_status read_metadata(const q8_value *metadata, q8_value *out, q8_error *err)
{
    if (metadata->kind == Q8_VALUE_NULL)
        return Q8_OK;
    bool is_valid = metadata->kind == Q8_VALUE_OBJECT;
    for (size_t i = 0; is_valid && i < metadata->count; i++)
        is_valid = metadata->items[i].kind == Q8_VALUE_STRING;
    if (!is_valid)
        return q8_fail(err, Q8_EMALFORMED, "expected an object of strings");
    *out = *metadata;
    return Q8_OK;
}

static q8_status read_sizes(const q8_value *entry, const char *key, q8_shape *out, q8_error *err)
{
    const q8_value *sizes = q8_value_member(entry, key);
    if (!sizes || sizes->kind != Q8_VALUE_NUMBERS || sizes->numbers->rank != 1)
        return q8_fail(err, Q8_EMALFORMED, "expected \"%s\", a list of sizes", key);
    if (q8_value_shape(sizes, out, err) == Q8_OK)
        return Q8_OK;
    err->status = Q8_EMALFORMED;
    return q8_fail_in(err, "%s", key);
}

static q8_status read_tensor(const safetensors_reading *reading, const q8_value *entry,
                             q8_value *out, byte_range *range, q8_error *err)
{
    const q8_value *dtype = q8_value_member(entry, "dtype");
    if (!dtype || dtype->kind != Q8_VALUE_STRING)
        return q8_fail(err, Q8_EMALFORMED, "expected an object with a \"dtype\" string");
    q8_binary binary = {.element = q8_element_from_safetensors(dtype->string),
                        .type_name = dtype->string};
    q8_shape offsets;
    Q8_TRY(read_sizes(entry, "shape", &binary.shape, err));
    Q8_TRY(read_sizes(entry, "data_offsets", &offsets, err));
    if (offsets.rank != 2 || offsets.dims[0] > offsets.dims[1])
        return q8_fail(err, Q8_EMALFORMED, "data_offsets is %s; expected [begin, end]",
                       q8_shape_print(&offsets).text);
    *range = (byte_range){offsets.dims[0], offsets.dims[1], entry->key};
    if (range->end > reading->data.size)
        return q8_fail(err, Q8_EMALFORMED,
                       "the file is cut off: this tensor ends at byte %zu of the data, which has "
                       "only %zu",
                       range->end, reading->data.size);
    binary.data = (const char *)reading->data.data + range->begin;
    Q8_TRY(q8_binary_value(reading->work->arena, &binary, range->end - range->begin, out, err));
    out->key = entry->key;
    return Q8_OK;
}

static int compare_ranges(const void *a, const void *b)
{
    const byte_range *first = a;
    const byte_range *second = b;
    if (first->begin != second->begin)
        return first->begin < second->begin ? -1 : 1;
    return (first->end > second->end) - (first->end < second->end);
}

static q8_status check_coverage(byte_range *ranges, size_t count, size_t size, q8_error *err)
{
    qsort(ranges, count, sizeof *ranges, compare_ranges);
    size_t covered = 0;
    for (size_t i = 0; i < count; covered = ranges[i++].end)
        if (ranges[i].begin != covered)
            return q8_fail(err, Q8_EMALFORMED,
                           "safetensors entry '%.128s' starts at byte %zu of the data; expected "
                           "%zu, with no gap or overlap",
                           ranges[i].name, ranges[i].begin, covered);
    if (covered != size)
        return q8_fail(err, Q8_EMALFORMED,
                       "the safetensors file has %zu bytes of data, but its tensors cover %zu",
                       size, covered);
    return Q8_OK;
}

static q8_status read_entries(void *context, q8_error *err)
{
    const safetensors_reading *reading = context;
    const q8_value *header = &reading->header;
    q8_arena *arena = reading->work->arena;
    if (header->kind != Q8_VALUE_OBJECT)
        return q8_fail(err, Q8_EMALFORMED, "the safetensors header is %s; expected an object",
                       q8_value_describe(header));
    const q8_value *metadata = q8_value_member(header, Q8_SAFETENSORS_METADATA);
    q8_value *root = &reading->out->root;
    Q8_TRY(q8_value_container(arena, Q8_VALUE_OBJECT, header->count - !!metadata, root, err));
    byte_range *ranges = q8_alloc_zeroed(arena, root->count, sizeof *ranges, err);
    if (!ranges)
        return q8_failure(err);
    for (size_t i = 0, tensors = 0; i < header->count; i++) {
        const q8_value *entry = &header->items[i];
        const bool is_metadata = metadata && entry == metadata;
        const q8_status status =
            is_metadata ? read_metadata(entry, &reading->out->metadata, err)
                        : read_tensor(reading, entry, &root->items[tensors], &ranges[tensors], err);
        if (status != Q8_OK)
            return q8_fail_in(err, "safetensors entry '%.128s'", entry->key);
        tensors += !is_metadata;
    }
    Q8_TRY(check_coverage(ranges, root->count, reading->data.size, err));
    return q8_index_members(arena, root, err);
}

q8_status q8_read_safetensors(q8_work *work, q8_bytes file, q8_body *out, q8_error *err)
{
    const char *text = (const char *)file.data + Q8_SAFETENSORS_LENGTH_BYTES;
    const size_t length = q8_load(file.data, Q8_SAFETENSORS_LENGTH_BYTES);
    if (length > MAX_HEADER_BYTES)
        return q8_fail(err, Q8_EMALFORMED, "the safetensors header has %zu bytes; the limit is %d",
                       length, MAX_HEADER_BYTES);
    safetensors_reading *reading = q8_alloc(work->arena, sizeof *reading, err);
    if (!reading)
        return q8_failure(err);
    *reading = (safetensors_reading){
        .work = work,
        .data = {text + length, file.size - Q8_SAFETENSORS_LENGTH_BYTES - length},
        .out = out,
    };
    const q8_pass *before = work->last_added;
    if (q8_read_json(work, text, length, &reading->header, err) != Q8_OK)
        return q8_fail_in(err, "safetensors header");
    const q8_pass entries = {.stage = read_entries,
                             .context = reading,
                             .tiles = 1,
                             .cost_ns = length * HEADER_BYTE_NS,
                             .is_serial = true};
    return q8_run_or_add(work, entries, 0, work->last_added == before, err);
}
