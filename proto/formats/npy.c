/* Reading .npy files. The header is a Python dictionary literal with three keys. */
#include "proto/base/bytes.h"
#include "proto/formats/binary.h"
#include "proto/formats/files.h"

enum { VERSION_AT = sizeof Q8_NPY_MAGIC - 1, LENGTH_AT = VERSION_AT + 2, MAX_HEADER = 1 << 20 };

typedef struct {
    const char *at, *end;
    char descr[32];
    bool is_fortran_order;
    size_t rank; /* may be over the limit */
    q8_shape shape;
} header;

static bool accept(header *h, const char *token)
{
    h->at = q8_skip_space(h->at, h->end);
    const bool is_next = q8_starts_with(h->at, (size_t)(h->end - h->at), token);
    h->at += is_next ? strlen(token) : 0;
    return is_next;
}

static bool read_string(header *h, char *out, size_t capacity)
{
    if (!accept(h, "'") && !accept(h, "\""))
        return false;
    const char *close = memchr(h->at, h->at[-1], (size_t)(h->end - h->at));
    if (!close)
        return false;
    const size_t length = q8_min((size_t)(close - h->at), capacity - 1);
    memcpy(out, h->at, length);
    out[length] = '\0';
    h->at = close + 1;
    return true;
}

/* A list describes records, which are refused only if the array is used. */
static bool read_descr(header *h)
{
    if (!accept(h, "["))
        return read_string(h, h->descr, sizeof h->descr);
    for (size_t depth = 1; depth;) {
        if (accept(h, "["))
            depth++;
        else if (accept(h, "]"))
            depth--;
        else if (h->at == h->end)
            return false;
        else if (!read_string(h, h->descr, sizeof h->descr) && h->at < h->end)
            h->at++;
    }
    memcpy(h->descr, "record", sizeof "record");
    return true;
}

static bool read_order(header *h)
{
    h->is_fortran_order = accept(h, "True");
    return h->is_fortran_order || accept(h, "False");
}

static bool read_size(header *h, size_t *size)
{
    const char *start = h->at = q8_skip_space(h->at, h->end);
    for (*size = 0; h->at < h->end && q8_is_digit(*h->at); h->at++)
        *size = q8_size_add(q8_size_mul(*size, 10), (size_t)(*h->at - '0'));
    const bool is_size = h->at > start && *size <= PTRDIFF_MAX;
    accept(h, "L"); /* Python 2's long integers */
    return is_size;
}

static bool read_shape(header *h)
{
    if (!accept(h, "("))
        return false;
    while (!accept(h, ")")) {
        if (!read_size(h, &h->shape.dims[h->rank++ % Q8_MAX_RANK]))
            return false;
        if (!accept(h, ","))
            return accept(h, ")");
    }
    return true;
}

static const struct {
    const char *key;
    bool (*read)(header *);
} fields[] = {{"descr", read_descr}, {"fortran_order", read_order}, {"shape", read_shape}};

static bool read_field(header *h, bool *seen)
{
    char key[16];
    if (!read_string(h, key, sizeof key) || !accept(h, ":"))
        return false;
    for (size_t i = 0; i < Q8_LENGTH(fields); i++) {
        if (!seen[i] && strcmp(key, fields[i].key) == 0) {
            seen[i] = true;
            return fields[i].read(h);
        }
    }
    return false;
}

static bool read_dictionary(header *h)
{
    bool seen[Q8_LENGTH(fields)] = {false};
    for (size_t i = 0; i < Q8_LENGTH(fields); i++)
        if (!accept(h, i ? "," : "{") || !read_field(h, seen))
            return false;
    accept(h, ",");
    return accept(h, "}") && q8_skip_space(h->at, h->end) == h->end;
}

static q8_status find_header(q8_bytes file, header *h, q8_error *err)
{
    const unsigned char *bytes = file.data;
    if (!q8_starts_with(bytes, file.size, Q8_NPY_MAGIC))
        return q8_fail(err, Q8_EMALFORMED, "it does not start with the magic bytes");
    const size_t length_bytes = file.size > VERSION_AT && bytes[VERSION_AT] == 1 ? 2 : 4;
    const size_t start = LENGTH_AT + length_bytes;
    if (file.size < start)
        return q8_fail(err, Q8_EMALFORMED, "it ends after %zu bytes, before its header", file.size);
    if (bytes[VERSION_AT] < 1 || bytes[VERSION_AT] > 3 || bytes[VERSION_AT + 1] != 0)
        return q8_fail(err, Q8_EMALFORMED, "its version is %d.%d; expected 1.0, 2.0 or 3.0",
                       bytes[VERSION_AT], bytes[VERSION_AT + 1]);
    const size_t length = q8_load(bytes + LENGTH_AT, length_bytes);
    if (length > q8_min(file.size - start, MAX_HEADER))
        return q8_fail(err, Q8_EMALFORMED, "its header should take %zu bytes; at most %zu can",
                       length, q8_min(file.size - start, MAX_HEADER));
    h->at = (const char *)bytes + start;
    h->end = h->at + length;
    return Q8_OK;
}

static q8_status read_array(q8_arena *arena, q8_bytes file, q8_value *out, q8_error *err)
{
    header h = {0};
    Q8_TRY(find_header(file, &h, err));
    if (!read_dictionary(&h))
        return q8_fail(err, Q8_EMALFORMED,
                       "its header is unreadable at byte %td; expected a dictionary of 'descr', "
                       "'fortran_order' and 'shape'",
                       h.at - (const char *)file.data);
    if (h.rank > Q8_MAX_RANK)
        return q8_fail(err, Q8_ESHAPE, "the array has rank %zu; the limit is %d", h.rank,
                       Q8_MAX_RANK);
    h.shape.rank = (int)h.rank;
    const bool has_byte_order = *h.descr && strchr("<>|=", *h.descr);
    q8_binary binary = {.element = q8_element_from_npy(h.descr + has_byte_order),
                        .type_name = q8_copy(arena, h.descr, strlen(h.descr), err),
                        .shape = h.shape,
                        .data = h.end,
                        .is_big_endian = *h.descr == '>'};
    Q8_TRY_ALLOC(binary.type_name, err);
    if (binary.element && h.is_fortran_order && h.rank > 1)
        binary.column_major_stride = binary.element->size;
    const size_t header_bytes = (size_t)(h.end - (const char *)file.data);
    return q8_binary_value(arena, &binary, file.size - header_bytes, out, err);
}

q8_status q8_read_npy(q8_arena *arena, q8_bytes file, q8_value *out, q8_error *err)
{
    const q8_status status = read_array(arena, file, out, err);
    if (status != Q8_EMALFORMED)
        return status;
    const q8_error cause = *err;
    return q8_fail(err, Q8_EMALFORMED,
                   "the .npy file is cut off or damaged: %s; " Q8_CURL_ADVICE
                   ", since -d changes binary data",
                   cause.message);
}
