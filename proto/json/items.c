#include "proto/json/items.h"

#include "proto/base/text.h"

enum { INCREMENT_BYTES = 16 << 10, ITEM_BYTES = 64 };

typedef struct {
    q8_json json;
    q8_item_writer *write;
    void *context;
    size_t next, count;
    q8_bytes text; /* what is left of an open string, or NULL data */
} item_writing;

static size_t continue_text(item_writing *self)
{
    const q8_bytes piece = q8_take_characters(&self->text, INCREMENT_BYTES);
    q8_output_escaped(self->json.out, piece.data, piece.size);
    if (self->text.size == 0) {
        q8_output_text(self->json.out, "\"");
        self->text.data = NULL;
    }
    return piece.size;
}

static q8_status write_increment(void *context, bool *is_done, q8_error *err)
{
    item_writing *self = context;
    for (size_t bytes = 0; bytes < INCREMENT_BYTES;) {
        if (self->text.data) {
            bytes += continue_text(self);
        } else if (self->next < self->count) {
            self->text = self->write(self->context, self->next++, &self->json);
            bytes += ITEM_BYTES;
        } else {
            *is_done = true;
            return q8_json_finish(&self->json, err);
        }
    }
    return q8_output_status(self->json.out, err);
}

q8_status q8_json_write_items(q8_passes *passes, const q8_json *json, size_t count,
                              q8_item_writer *write, void *context, q8_error *err)
{
    item_writing *self = q8_alloc(passes->arena, sizeof *self, err);
    Q8_TRY_ALLOC(self, err);
    *self = (item_writing){*json, write, context, .count = count};
    const size_t increments = q8_ceil_div(count, INCREMENT_BYTES / ITEM_BYTES);
    return q8_run_increments(passes, (q8_incremental){write_increment, NULL, self, increments},
                             err);
}
