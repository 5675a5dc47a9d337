/* The BYTES inputs of the Open Inference Protocol, as lists of strings. */
#include "proto/api/text_request.h"
#include "proto/api/v2.h"
#include "proto/base/text.h"

enum { LENGTH_BYTES = 4, INCREMENT_BYTES = 64 << 10, ITEM_BYTES = 64 };

/* Triton's clients give a batch an axis of its own. */
static q8_status read_count(const q8_value *stated_shape, size_t *count, q8_error *err)
{
    q8_shape shape;
    Q8_TRY(q8_value_shape(stated_shape, &shape, err));
    *count = q8_shape_count(&shape);
    if (shape.rank == 0 || shape.rank > 2 || shape.dims[0] != *count)
        return q8_fail(err, Q8_ESHAPE, "is %s; expected [texts] or [texts, 1]",
                       q8_shape_print(&shape).text);
    return q8_check_text_count(*count, err);
}

static q8_status read_data(const q8_value *data, q8_value *texts, q8_error *err)
{
    q8_value list;
    Q8_TRY(q8_list_texts(data, &list, err));
    if (list.count != texts->count)
        return q8_fail(err, Q8_ESHAPE, "has %zu texts, but the shape says %zu", list.count,
                       texts->count);
    for (size_t i = 0; i < list.count; i++) {
        const q8_value *item = &list.items[i];
        texts->items[i] = item->kind == Q8_VALUE_LIST && item->count == 1 ? item->items[0] : *item;
    }
    return Q8_OK;
}

/* ---- The binary form: each element is its length, and then its bytes ---- */

typedef struct {
    const char *name;
    q8_bytes rest; /* the elements that are not begun */
    q8_bytes text; /* what is left of the one that is */
    char *copy;    /* where that goes, since the call frees its body */
    q8_value texts;
    size_t begun;
} unpacking;

static q8_status begin_element(unpacking *self, q8_error *err)
{
    const char *start = self->rest.data;
    const size_t room = self->rest.size - q8_min(self->rest.size, LENGTH_BYTES);
    if (self->rest.size < LENGTH_BYTES || q8_load(start, LENGTH_BYTES) > room)
        return q8_fail(err, Q8_EMALFORMED,
                       "%.100s[%zu]: the binary data ends too early; each element is a 4-byte "
                       "little-endian length, and then that many bytes",
                       self->name, self->begun);
    const size_t length = q8_load(start, LENGTH_BYTES);
    self->text = (q8_bytes){start + LENGTH_BYTES, length};
    self->rest = (q8_bytes){start + LENGTH_BYTES + length, room - length};
    self->texts.items[self->begun++] = (q8_value){
        .kind = Q8_VALUE_STRING_WITH_NUL, .string = length ? self->copy : "", .length = length};
    return Q8_OK;
}

static q8_status unpack_increment(void *context, bool *is_done, q8_error *err)
{
    unpacking *self = context;
    for (size_t bytes = 0; bytes < INCREMENT_BYTES && !*is_done; bytes += ITEM_BYTES) {
        if (self->text.size) {
            const q8_bytes piece = q8_take_characters(&self->text, INCREMENT_BYTES);
            if (u8_check(piece.data, piece.size))
                return q8_fail(err, Q8_EMALFORMED, "%.100s[%zu]: the text is not UTF-8", self->name,
                               self->begun - 1);
            self->copy = mempcpy(self->copy, piece.data, piece.size);
            bytes += piece.size;
        } else if (self->begun < self->texts.count) {
            Q8_TRY(begin_element(self, err));
        } else {
            *is_done = true;
        }
    }
    if (*is_done && self->rest.size)
        return q8_fail(err, Q8_EMALFORMED, "%.100s: %zu bytes follow the %zu texts of its shape",
                       self->name, self->rest.size, self->texts.count);
    return Q8_OK;
}

static q8_status unpack(q8_passes *passes, const char *name, q8_bytes binary, const q8_value *texts,
                        q8_error *err)
{
    char *copy = q8_alloc(passes->arena, binary.size, err);
    unpacking *self = copy ? q8_alloc(passes->arena, sizeof *self, err) : NULL;
    Q8_TRY_ALLOC(self, err);
    *self = (unpacking){name, binary, .copy = copy, .texts = *texts};
    const size_t increments = q8_ceil_div(binary.size, INCREMENT_BYTES);
    return q8_run_increments(passes, (q8_incremental){unpack_increment, NULL, self, increments},
                             err);
}

q8_status q8_v2_read_texts(q8_passes *passes, const q8_v2_input *input, q8_value *texts,
                           q8_error *err)
{
    size_t count = 0;
    Q8_TRY_IN(read_count(input->shape, &count, err), err, "shape");
    Q8_TRY(q8_value_container(passes->arena, Q8_VALUE_LIST, count, texts, err));
    if (!input->data)
        return unpack(passes, input->name, input->binary, texts, err);
    Q8_TRY_IN(read_data(input->data, texts, err), err, "data");
    return Q8_OK;
}
