/*
 * The two long lists of a tokenizer.json, its vocabulary and its merges. As a tree of values they
 * would take ten times the file's size, so they are cut out of the JSON and read item by item.
 */
#pragma once

#include "kernels/base/passes.h"
#include "proto/base/bytes.h"
#include "proto/json/decimal.h"

typedef struct {
    q8_bytes document;
    const char *start, *end; /* at the two brackets; NULL if the file has no such list */
    size_t most_items, most_text_bytes;
} q8_long_list;

typedef struct {
    q8_long_list vocab, merges;
    q8_bytes rest; /* the JSON with both left empty */
} q8_tokenizer_file;

/** Takes a file apart, without checking its syntax. The text must outlive `out`. */
q8_status q8_split_tokenizer_file(q8_passes *passes, q8_bytes json, q8_tokenizer_file *out,
                                  q8_error *err);

/** "text": NUMBER in an object; or in an array "text", ["text", "second"] or ["text", NUMBER]. */
typedef struct {
    size_t index;
    q8_bytes text, second; /* UTF-8 without NULs; `second.data` may be NULL */
    q8_decimal number;     /* its `text` may be NULL */
} q8_list_item;

enum { Q8_LONGEST_ITEM_TEXT = 8192 };

typedef q8_status q8_list_item_fn(void *context, const q8_list_item *item, q8_error *err);

/** Calls `take` for each item, after the passes so far. */
q8_status q8_read_long_list(q8_passes *passes, const q8_long_list *list, q8_list_item_fn *take,
                            void *context, q8_error *err);
