#include "proto/text/lists.h"

#include "proto/base/output.h"
#include "proto/base/slicing.h"
#include "proto/base/text.h"
#include "proto/json/advice.h"
#include "proto/json/string.h"

enum {
    SPLIT_INCREMENT_BYTES = 64 << 10,
    READ_INCREMENT_BYTES = 12 << 10,
    MAX_ITEMS = 1 << 21,
    MAX_REST_BYTES = 16 << 20,
    MODEL_DEPTH = 2, /* of the members of "model" */
};

typedef struct {
    q8_tokenizer_file *file;
    q8_bytes document;
    q8_output rest;
    const char *at, *end;
    const char *kept;   /* what precedes it is in `rest`, or is cut */
    const char *string; /* the opening quote of the last string */
    bool is_in_string, is_in_model;
    ptrdiff_t depth;
    q8_long_list *list; /* the open one, or NULL */
} splitting;

static bool follows_key(const splitting *self, const char *quoted)
{
    return self->string && q8_starts_with(self->string, (size_t)(self->end - self->string), quoted);
}

static void open_bracket(splitting *self, const char *at)
{
    self->depth++;
    if (self->depth == MODEL_DEPTH)
        self->is_in_model = follows_key(self, "\"model\"");
    if (self->depth != MODEL_DEPTH + 1 || !self->is_in_model)
        return;
    if (follows_key(self, "\"vocab\""))
        self->list = &self->file->vocab;
    else if (follows_key(self, "\"merges\""))
        self->list = &self->file->merges;
    if (self->list)
        *self->list = (q8_long_list){.document = self->document, .start = at, .most_items = 1};
}

static void close_bracket(splitting *self, const char *at)
{
    if (--self->depth != MODEL_DEPTH || !self->list)
        return;
    q8_output_borrow(&self->rest, self->kept, (size_t)(self->list->start + 1 - self->kept));
    self->kept = self->list->end = at;
    self->list = NULL;
}

/* Goes past the end of the string, or else to about `stop`. */
static const char *pass_string(splitting *self, const char *at, const char *stop)
{
    while (at < stop && *at != '"')
        at += *at == '\\' && at + 1 < self->end ? 2 : 1;
    self->is_in_string = at >= stop;
    if (self->is_in_string)
        return at;
    if (self->list)
        self->list->most_text_bytes += (size_t)(at - self->string - 1);
    return at + 1;
}

static q8_status split_some(void *context, bool *is_done, q8_error *err)
{
    (void)err;
    splitting *self = context;
    const char *at = self->at;
    const char *stop = at + q8_min(SPLIT_INCREMENT_BYTES, (size_t)(self->end - at));
    if (self->is_in_string)
        at = pass_string(self, at, stop);
    while (at < stop) {
        const char *mark = at++;
        if (*mark == '"') {
            self->string = mark;
            at = pass_string(self, at, stop);
        } else if (*mark == ',' && self->list) {
            self->list->most_items += self->depth == MODEL_DEPTH + 1;
        } else if (*mark == '[' || *mark == '{') {
            open_bracket(self, mark);
        } else if (*mark == ']' || *mark == '}') {
            close_bracket(self, mark);
        }
    }
    self->at = at;
    *is_done = at == self->end;
    return Q8_OK;
}

static q8_status join_rest(void *context, q8_error *err)
{
    splitting *self = context;
    q8_tokenizer_file *file = self->file;
    if (self->list)
        return q8_fail_syntax(err, self->document, self->list->start,
                              "the text ends before this list does");
    if (q8_max(file->vocab.most_items, file->merges.most_items) > MAX_ITEMS)
        return q8_fail(err, Q8_ETOOLARGE, "a tokenizer may have at most %d pieces or merges",
                       MAX_ITEMS);
    q8_output_borrow(&self->rest, self->kept, (size_t)(self->end - self->kept));
    file->rest.size = q8_output_size(&self->rest);
    if (file->rest.size > MAX_REST_BYTES)
        return q8_fail(err, Q8_ETOOLARGE,
                       "a tokenizer may have at most %d bytes besides its pieces and merges",
                       MAX_REST_BYTES);
    file->rest.data = q8_output_join(&self->rest, err);
    return file->rest.data ? Q8_OK : q8_failure(err);
}

q8_status q8_split_tokenizer_file(q8_passes *passes, q8_bytes json, q8_tokenizer_file *out,
                                  q8_error *err)
{
    if (json.size == 0)
        return q8_fail(err, Q8_EMALFORMED, "the tokenizer is empty; expected JSON");
    if (q8_is_utf16(json))
        return q8_fail(err, Q8_EFORMAT, "the tokenizer is in UTF-16; save it as UTF-8");
    splitting *self = q8_alloc(passes->arena, sizeof *self, err);
    Q8_TRY_ALLOC(self, err);
    const char *text = json.data;
    *self = (splitting){.file = out,
                        .document = json,
                        .rest.arena = passes->arena,
                        .at = text,
                        .end = text + json.size,
                        .kept = text};
    *out = (q8_tokenizer_file){0};
    const size_t increments = q8_ceil_div(json.size, SPLIT_INCREMENT_BYTES);
    return q8_run_increments(passes, (q8_incremental){split_some, join_rest, self, increments},
                             err);
}

/* No item is read past `list.end`, where a bracket stands, so `*at` can always be read. */
typedef struct {
    q8_passes *passes;
    q8_long_list list;
    q8_list_item_fn *take;
    void *context;
    const char *at;
    size_t count;
} list_reading;

static char peek(list_reading *self)
{
    self->at = q8_skip_space(self->at, self->list.end);
    return self->at < self->list.end ? *self->at : '\0';
}

static q8_status expect(list_reading *self, char mark, q8_error *err)
{
    if (peek(self) == mark) {
        self->at++;
        return Q8_OK;
    }
    char problem[] = "expected '?'";
    *strchr(problem, '?') = mark;
    return q8_fail_syntax(err, self->list.document, self->at, problem);
}

static q8_status read_escaped(list_reading *self, q8_bytes *out, q8_error *err)
{
    q8_json_string string = q8_json_string_at(&self->list.document, self->at - 1);
    size_t allowance = 2 * (size_t)Q8_LONGEST_ITEM_TEXT;
    Q8_TRY(q8_json_string_continue(self->passes->arena, &string, &allowance, err));
    if (!string.is_done)
        return q8_fail(err, Q8_EFORMAT, "a piece of the tokenizer has more than %d bytes",
                       Q8_LONGEST_ITEM_TEXT);
    if (memchr(string.text, '\0', string.length))
        return q8_fail(err, Q8_EFORMAT, "a piece of the tokenizer holds \\u0000");
    *out = (q8_bytes){string.text, string.length};
    self->at = string.at;
    return Q8_OK;
}

/* Most strings need no decoding, and are used where they lie. */
static q8_status read_text(list_reading *self, q8_bytes *out, q8_error *err)
{
    Q8_TRY(expect(self, '"', err));
    const uint8_t *text = (const uint8_t *)self->at;
    const size_t most = q8_min(Q8_LONGEST_ITEM_TEXT, (size_t)(self->list.end - self->at));
    size_t size = 0;
    unsigned bits = 0;
    while (size < most && text[size] != '"' && text[size] != '\\' && text[size] >= ' ')
        bits |= text[size++];
    if (text[size] != '"' || (bits >= 0x80 && u8_check(text, size)))
        return read_escaped(self, out, err);
    *out = (q8_bytes){text, size};
    self->at += size + 1;
    return Q8_OK;
}

static q8_status read_number(list_reading *self, q8_decimal *out, q8_error *err)
{
    if (!peek(self) || !q8_decimal_read(self->at, self->list.end, out) ||
        out->kind != Q8_DECIMAL_FINITE)
        return q8_fail_syntax(err, self->list.document, self->at, "expected a number");
    self->at = out->end;
    return Q8_OK;
}

static q8_status read_item(list_reading *self, q8_list_item *item, q8_error *err)
{
    if (*self->list.start == '{') {
        Q8_TRY(read_text(self, &item->text, err));
        Q8_TRY(expect(self, ':', err));
        return read_number(self, &item->number, err);
    }
    if (peek(self) != '[')
        return read_text(self, &item->text, err);
    self->at++;
    Q8_TRY(read_text(self, &item->text, err));
    Q8_TRY(expect(self, ',', err));
    Q8_TRY(peek(self) == '"' ? read_text(self, &item->second, err)
                             : read_number(self, &item->number, err));
    return expect(self, ']', err);
}

static q8_status read_some(void *context, bool *is_done, q8_error *err)
{
    list_reading *self = context;
    for (const char *from = self->at; self->at - from < READ_INCREMENT_BYTES; self->count++) {
        self->at = q8_skip_space(self->at, self->list.end);
        *is_done = self->at == self->list.end;
        if (*is_done)
            break;
        if (self->count)
            Q8_TRY(expect(self, ',', err));
        q8_list_item item;
        item.index = self->count;
        item.second.data = item.number.text = NULL;
        Q8_TRY(read_item(self, &item, err));
        Q8_TRY(self->take(self->context, &item, err));
    }
    return Q8_OK;
}

static q8_status start_reading(void *context, q8_error *err)
{
    list_reading *self = context;
    const size_t increments = 1 + (size_t)(self->list.end - self->at) / READ_INCREMENT_BYTES;
    return q8_run_increments(self->passes, (q8_incremental){read_some, NULL, self, increments},
                             err);
}

q8_status q8_read_long_list(q8_passes *passes, const q8_long_list *list, q8_list_item_fn *take,
                            void *context, q8_error *err)
{
    list_reading *self = q8_alloc(passes->arena, sizeof *self, err);
    Q8_TRY_ALLOC(self, err);
    *self = (list_reading){passes, *list, take, context, list->start + 1, 0};
    return q8_passes_then(passes, start_reading, self, err);
}
