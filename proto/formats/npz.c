/* Reading .npz files: zip archives of .npy files. */
#include "proto/base/bytes.h"
#include "proto/base/slicing.h"
#include "proto/formats/files.h"
#include "proto/formats/inflate.h"
#include "proto/formats/values.h"
#include "proto/formats/zip.h"

enum {
    INCREMENT_BYTES = Q8_INFLATE_INCREMENT_BYTES,
    ENTRY_AS_BYTES = 256, /* the bookkeeping for an entry costs about as much as inflating these */
    CRC_BYTES_PER_BYTE = 4, /* checking is this much quicker than inflating */
};

static const char npy_suffix[] = ".npy";

typedef struct {
    q8_arena *arena;
    q8_zip zip;
    q8_zip_entry *entries;
    q8_value *out;
    size_t listed, inflated_bytes; /* of the entries found in the directory so far */

    size_t index; /* of the entry being read */
    enum { STARTING, INFLATING, CHECKING } phase;
    const unsigned char *data;
    size_t checked;
    uint32_t crc;
    q8_inflater inflater;
} npz_reading;

static q8_status check_directory(const npz_reading *reading, q8_error *err)
{
    for (size_t i = 0; i < reading->zip.count; i++) {
        const char *name = reading->entries[i].name;
        if (!q8_ends_with(name, strlen(name), npy_suffix))
            return q8_fail(err, Q8_EFORMAT,
                           "this is a zip archive, but no .npz file: '%.128s' is not a .npy file; "
                           "write one with numpy.savez",
                           name);
    }
    const q8_arena *arena = reading->arena;
    if (arena->limit && q8_size_add(arena->used, reading->inflated_bytes) > arena->limit)
        return q8_fail(err, Q8_ETOOLARGE, "the .npz file inflates to %zu bytes; %s is %zu",
                       reading->inflated_bytes, arena->limit_name, arena->limit);
    return Q8_OK;
}

static q8_status list_entry(npz_reading *reading, q8_error *err)
{
    q8_zip_entry *entry = &reading->entries[reading->listed++];
    Q8_TRY(q8_zip_next(reading->arena, &reading->zip, entry, err));
    Q8_TRY(q8_refuse_foreign_entry(entry->name, err));
    if (entry->is_deflated)
        reading->inflated_bytes = q8_size_add(reading->inflated_bytes, entry->size);
    return reading->listed == reading->zip.count ? check_directory(reading, err) : Q8_OK;
}

static q8_status start_entry(npz_reading *reading, const q8_zip_entry *entry, q8_error *err)
{
    reading->phase = entry->is_deflated ? INFLATING : CHECKING;
    reading->data = entry->packed.data;
    reading->checked = reading->crc = 0;
    if (!entry->is_deflated)
        return Q8_OK;
    return q8_inflater_start(&reading->inflater, entry->packed, true, entry->size, err);
}

static q8_status inflate_entry(npz_reading *reading, const q8_zip_entry *entry, size_t *effort,
                               q8_error *err)
{
    q8_inflater *inflater = &reading->inflater;
    const size_t size_before = inflater->size;
    const size_t rest_before = inflater->rest.size;
    bool has_ended = false;
    Q8_TRY(q8_inflater_increment(inflater, &has_ended, err));
    *effort += q8_max(inflater->size - size_before, rest_before - inflater->rest.size);
    if (inflater->size > entry->size || (has_ended && inflater->size != entry->size))
        return q8_fail(err, Q8_EMALFORMED, "it does not inflate to the %zu bytes that it declares",
                       entry->size);
    reading->data = (const unsigned char *)inflater->out;
    reading->phase = has_ended ? CHECKING : INFLATING;
    return Q8_OK;
}

static q8_status check_entry(npz_reading *reading, q8_zip_entry *entry, size_t *effort,
                             q8_error *err)
{
    const size_t size = q8_min(entry->size - reading->checked, INCREMENT_BYTES);
    reading->crc = (uint32_t)crc32(reading->crc, reading->data + reading->checked, (unsigned)size);
    reading->checked += size;
    *effort += size / CRC_BYTES_PER_BYTE;
    if (reading->checked < entry->size)
        return Q8_OK;
    if (reading->crc != entry->crc)
        return q8_fail(err, Q8_EMALFORMED, "its checksum is wrong, so the file is damaged");
    q8_value *member = &reading->out->items[reading->index];
    Q8_TRY(q8_read_npy(reading->arena, (q8_bytes){reading->data, entry->size}, member, err));
    entry->name[strlen(entry->name) - strlen(npy_suffix)] = '\0';
    member->key = entry->name;
    reading->index++;
    reading->phase = STARTING;
    return Q8_OK;
}

static q8_status advance(npz_reading *reading, size_t *effort, q8_error *err)
{
    *effort += ENTRY_AS_BYTES;
    if (reading->listed < reading->zip.count)
        return list_entry(reading, err);
    q8_zip_entry *entry = &reading->entries[reading->index];
    const q8_status status = reading->phase == STARTING ? start_entry(reading, entry, err)
                             : reading->phase == INFLATING
                                 ? inflate_entry(reading, entry, effort, err)
                                 : check_entry(reading, entry, effort, err);
    return status == Q8_OK ? Q8_OK : q8_fail_in(err, ".npz entry '%.128s'", entry->name);
}

static q8_status npz_increment(void *context, bool *is_done, q8_error *err)
{
    npz_reading *reading = context;
    for (size_t effort = 0; effort < INCREMENT_BYTES && reading->index < reading->zip.count;)
        Q8_TRY(advance(reading, &effort, err));
    *is_done = reading->index == reading->zip.count;
    return Q8_OK;
}

static q8_status finish_npz(void *context, q8_error *err)
{
    const npz_reading *reading = context;
    return q8_index_members(reading->arena, reading->out, err);
}

typedef struct {
    q8_arena *arena;
    q8_zip zip;
    size_t listed;
    size_t *size;
} measuring;

static q8_status measure_increment(void *context, bool *is_done, q8_error *err)
{
    measuring *self = context;
    const size_t stop = q8_min(self->listed + INCREMENT_BYTES / ENTRY_AS_BYTES, self->zip.count);
    for (; self->listed < stop; self->listed++) {
        q8_zip_entry entry;
        Q8_TRY(q8_zip_next(self->arena, &self->zip, &entry, err));
        *self->size = q8_size_add(*self->size - entry.packed.size, entry.size);
    }
    *is_done = self->listed == self->zip.count;
    return Q8_OK;
}

q8_status q8_npz_plain_size(q8_passes *passes, q8_bytes file, size_t *size, q8_error *err)
{
    measuring *self = q8_alloc(passes->arena, sizeof *self, err);
    Q8_TRY_ALLOC(self, err);
    *self = (measuring){.arena = passes->arena, .size = size};
    *size = file.size;
    Q8_TRY(q8_zip_open(file, &self->zip, err));
    const size_t increments = q8_ceil_div(self->zip.count, INCREMENT_BYTES / ENTRY_AS_BYTES);
    return q8_run_increments(passes, (q8_incremental){measure_increment, NULL, self, increments},
                             err);
}

q8_status q8_read_npz(q8_passes *passes, q8_bytes file, q8_value *out, q8_error *err)
{
    q8_arena *arena = passes->arena;
    npz_reading *reading = q8_alloc(arena, sizeof *reading, err);
    Q8_TRY_ALLOC(reading, err);
    *reading = (npz_reading){.arena = arena, .out = out, .inflater.arena = arena};
    Q8_TRY(q8_zip_open(file, &reading->zip, err));
    Q8_TRY(q8_value_container(arena, Q8_VALUE_OBJECT, reading->zip.count, out, err));
    reading->entries = q8_alloc_zeroed(arena, out->count, sizeof *reading->entries, err);
    Q8_TRY_ALLOC(reading->entries, err);
    const size_t increments = q8_ceil_div(file.size, INCREMENT_BYTES);
    return q8_run_increments(passes,
                             (q8_incremental){npz_increment, finish_npz, reading, increments}, err);
}
