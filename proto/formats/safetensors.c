/*
 * Reading safetensors files: a length, that much JSON, and data that the tensors cover exactly.
 *
 * Whatever q8_write_safetensors() writes must be read here, so only memory limits a header: not its
 * length, nor the number of its tensors.
 */
#include <stdlib.h>

#include "proto/base/bytes.h"
#include "proto/base/slicing.h"
#include "proto/formats/binary.h"
#include "proto/formats/files.h"
#include "proto/formats/values.h"

enum { ENTRIES_PER_INCREMENT = 256 };

typedef struct {
    size_t begin, end;
    const char *name;
} byte_range;

typedef struct {
    q8_passes *passes;
    q8_bytes data;
    q8_value header;
    q8_body *out;
    byte_range *ranges;
    size_t entries, tensors; /* read so far */
} safetensors_reading;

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
    Q8_TRY(q8_binary_value(reading->passes->arena, &binary, range->end - range->begin, out, err));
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

static q8_status read_entries(void *context, bool *is_done, q8_error *err)
{
    safetensors_reading *reading = context;
    const size_t stop = q8_min(reading->entries + ENTRIES_PER_INCREMENT, reading->header.count);
    for (; reading->entries < stop; reading->entries++) {
        const q8_value *entry = &reading->header.items[reading->entries];
        const bool is_metadata = strcmp(entry->key, Q8_SAFETENSORS_METADATA) == 0;
        const size_t at = reading->tensors;
        const q8_status status = is_metadata
                                     ? read_metadata(entry, &reading->out->metadata, err)
                                     : read_tensor(reading, entry, &reading->out->root.items[at],
                                                   &reading->ranges[at], err);
        if (status != Q8_OK)
            return q8_fail_in(err, "safetensors entry '%.128s'", entry->key);
        reading->tensors += !is_metadata;
    }
    *is_done = stop == reading->header.count;
    return Q8_OK;
}

static q8_status finish_entries(void *context, q8_error *err)
{
    const safetensors_reading *reading = context;
    Q8_TRY(check_coverage(reading->ranges, reading->tensors, reading->data.size, err));
    return q8_index_members(reading->passes->arena, &reading->out->root, err);
}

static q8_status start_entries(void *context, q8_error *err)
{
    safetensors_reading *reading = context;
    const q8_value *header = &reading->header;
    q8_arena *arena = reading->passes->arena;
    if (header->kind != Q8_VALUE_OBJECT)
        return q8_fail(err, Q8_EMALFORMED, "the safetensors header is %s; expected an object",
                       q8_value_describe(header));
    const size_t count = header->count - !!q8_value_member(header, Q8_SAFETENSORS_METADATA);
    Q8_TRY(q8_value_container(arena, Q8_VALUE_OBJECT, count, &reading->out->root, err));
    reading->ranges = q8_alloc_zeroed(arena, count, sizeof *reading->ranges, err);
    Q8_TRY_ALLOC(reading->ranges, err);
    const size_t increments = q8_ceil_div(header->count, ENTRIES_PER_INCREMENT);
    return q8_run_increments(
        reading->passes, (q8_incremental){read_entries, finish_entries, reading, increments}, err);
}

q8_status q8_read_safetensors(q8_passes *passes, q8_bytes file, size_t max_values, q8_body *out,
                              q8_error *err)
{
    const char *text = (const char *)file.data + Q8_SAFETENSORS_LENGTH_BYTES;
    const size_t length = q8_load(file.data, Q8_SAFETENSORS_LENGTH_BYTES);
    safetensors_reading *reading = q8_alloc(passes->arena, sizeof *reading, err);
    Q8_TRY_ALLOC(reading, err);
    *reading = (safetensors_reading){
        .passes = passes,
        .data = {text + length, file.size - Q8_SAFETENSORS_LENGTH_BYTES - length},
        .out = out,
    };
    const q8_pass *before = passes->last_added;
    if (q8_read_json_within(passes, (q8_bytes){text, length}, max_values, &reading->header, err) !=
        Q8_OK)
        return q8_fail_in(err, "safetensors header");
    return passes->last_added == before ? start_entries(reading, err)
                                        : q8_passes_then(passes, start_entries, reading, err);
}
