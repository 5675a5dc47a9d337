#include "proto/formats/zip.h"

#include "proto/base/bytes.h"
#include "proto/base/text.h"
#include "proto/formats/files.h"
#include "proto/formats/inflate.h"

/* The fixed part of each kind of record, and the offsets of its fields. */
enum { END_BYTES = 22, END_COUNT = 10, END_DIRECTORY = 16, LONGEST_COMMENT = 0xFFFF };
enum { LOCATOR_BYTES = 20, LOCATOR_END64 = 8 };
enum { END64_BYTES = 56, END64_COUNT = 32, END64_DIRECTORY = 48 };
enum { LOCAL_BYTES = 30, LOCAL_NAME_LENGTH = 26, LOCAL_EXTRA_LENGTH = 28 };
enum {
    ENTRY_BYTES = 46,
    ENTRY_FLAGS = 8,
    ENTRY_METHOD = 10,
    ENTRY_CRC = 16,
    ENTRY_PACKED_SIZE = 20,
    ENTRY_SIZE = 24,
    ENTRY_NAME_LENGTH = 28,
    ENTRY_EXTRA_LENGTH = 30,
    ENTRY_COMMENT_LENGTH = 32,
    ENTRY_LOCAL = 42,
};
enum { FLAG_ENCRYPTED = 1, METHOD_STORED = 0, METHOD_DEFLATED = 8, EXTRA_ZIP64 = 1 };

static q8_status damaged(const char *problem, q8_error *err)
{
    return q8_fail(err, Q8_EMALFORMED, "the .npz file is cut off or damaged: %s; " Q8_CURL_ADVICE,
                   problem);
}

/* The `size` bytes at `offset`, if they are within the file and start with `signature`. */
static const char *record_at(q8_bytes file, size_t offset, size_t size, const char *signature)
{
    if (q8_size_add(offset, size) > file.size)
        return NULL;
    const char *record = (const char *)file.data + offset;
    return q8_starts_with(record, size, signature) ? record : NULL;
}

q8_status q8_zip_open(q8_bytes file, q8_zip *zip, q8_error *err)
{
    const char *end = NULL;
    size_t back = END_BYTES - 1;
    while (!end && back < q8_min(file.size, END_BYTES + LONGEST_COMMENT))
        end = record_at(file, file.size - ++back, END_BYTES, "PK\5\6");
    if (!end)
        return damaged("it does not end with a zip directory", err);
    *zip = (q8_zip){file, q8_load(end + END_COUNT, 2), q8_load(end + END_DIRECTORY, 4), file.size};
    back += LOCATOR_BYTES;
    const char *locator =
        back <= file.size ? record_at(file, file.size - back, LOCATOR_BYTES, "PK\6\7") : NULL;
    if (locator) {
        end = record_at(file, q8_load(locator + LOCATOR_END64, 8), END64_BYTES, "PK\6\6");
        if (!end)
            return damaged("its zip64 directory is missing", err);
        zip->count = q8_load(end + END64_COUNT, 8);
        zip->next = q8_load(end + END64_DIRECTORY, 8);
    }
    if (zip->count > file.size / (ENTRY_BYTES + LOCAL_BYTES))
        return damaged("it lists more entries than it has room for", err);
    return Q8_OK;
}

/* Replaces each of three fields that is all ones by the next number of the zip64 extra field. */
static void widen_fields(const char *extra, size_t length, size_t *const fields[3])
{
    while (length >= 4) {
        const size_t size = q8_min(q8_load(extra + 2, 2), length - 4);
        for (size_t i = 0, used = 0; q8_load(extra, 2) == EXTRA_ZIP64 && i < 3; i++) {
            if (*fields[i] == UINT32_MAX && used + 8 <= size) {
                *fields[i] = q8_load(extra + 4 + used, 8);
                used += 8;
            }
        }
        extra += 4 + size;
        length -= 4 + size;
    }
}

static q8_status find_data(q8_zip *zip, size_t offset, q8_zip_entry *entry, q8_error *err)
{
    const char *local = record_at(zip->file, offset, LOCAL_BYTES, "PK\3\4");
    if (!local)
        return damaged("an entry is not where the directory says", err);
    const size_t data = offset + LOCAL_BYTES + q8_load(local + LOCAL_NAME_LENGTH, 2) +
                        q8_load(local + LOCAL_EXTRA_LENGTH, 2);
    entry->packed.data = record_at(zip->file, data, entry->packed.size, "");
    if (!entry->packed.data || entry->packed.size > zip->unshared)
        return damaged("its entries take more bytes than it has", err);
    zip->unshared -= entry->packed.size;
    if (entry->is_deflated ? entry->size > q8_size_mul(entry->packed.size, Q8_DEFLATE_BEST_RATIO)
                           : entry->size != entry->packed.size)
        return damaged("an entry declares a size that its data cannot have", err);
    return Q8_OK;
}

q8_status q8_zip_next(q8_arena *arena, q8_zip *zip, q8_zip_entry *entry, q8_error *err)
{
    const char *record = record_at(zip->file, zip->next, ENTRY_BYTES, "PK\1\2");
    if (!record)
        return damaged("its zip directory is unreadable", err);
    const size_t name_length = q8_load(record + ENTRY_NAME_LENGTH, 2);
    const size_t extra_length = q8_load(record + ENTRY_EXTRA_LENGTH, 2);
    zip->next +=
        ENTRY_BYTES + name_length + extra_length + q8_load(record + ENTRY_COMMENT_LENGTH, 2);
    if (zip->next > zip->file.size)
        return damaged("its zip directory is cut off", err);
    const uint64_t method = q8_load(record + ENTRY_METHOD, 2);
    *entry = (q8_zip_entry){.name = q8_copy(arena, record + ENTRY_BYTES, name_length, err),
                            .is_deflated = method == METHOD_DEFLATED,
                            .packed.size = q8_load(record + ENTRY_PACKED_SIZE, 4),
                            .size = q8_load(record + ENTRY_SIZE, 4),
                            .crc = (uint32_t)q8_load(record + ENTRY_CRC, 4)};
    Q8_TRY_ALLOC(entry->name, err);
    if (strlen(entry->name) != name_length || !q8_is_utf8(entry->name))
        return damaged("the name of an entry is not UTF-8", err);
    if ((q8_load(record + ENTRY_FLAGS, 2) & FLAG_ENCRYPTED) ||
        (method != METHOD_STORED && method != METHOD_DEFLATED))
        return q8_fail(err, Q8_EFORMAT,
                       "zip entry '%.128s' is encrypted, or neither stored nor deflated; write "
                       "the file with numpy.savez or numpy.savez_compressed",
                       entry->name);
    size_t local = q8_load(record + ENTRY_LOCAL, 4);
    widen_fields(record + ENTRY_BYTES + name_length, extra_length,
                 (size_t *const[]){&entry->size, &entry->packed.size, &local});
    return find_data(zip, local, entry, err);
}
