/* The directory of a zip archive, with or without the 64-bit extensions. */
#pragma once

#include "proto/formats/read.h"

typedef struct {
    char *name; /* valid UTF-8 */
    bool is_deflated;
    q8_bytes packed;
    size_t size; /* as declared, and no more than `packed` could hold */
    uint32_t crc;
} q8_zip_entry;

typedef struct {
    q8_bytes file;
    size_t count;    /* of entries; no more than the file has room for */
    size_t next;     /* the offset of the next directory record */
    size_t unshared; /* bytes of the file that no entry has claimed yet */
} q8_zip;

q8_status q8_zip_open(q8_bytes file, q8_zip *zip, q8_error *err);

/** Call this `count` times. */
q8_status q8_zip_next(q8_arena *arena, q8_zip *zip, q8_zip_entry *entry, q8_error *err);
