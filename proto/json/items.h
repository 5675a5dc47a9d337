/* Writing a long JSON array, whose items may hold long texts, in increments. */
#pragma once

#include "proto/base/bytes.h"
#include "proto/base/slicing.h"
#include "proto/json/write.h"

/**
 * Writes item `index`; items come in order. It may end by calling q8_json_begin_string() and
 * returning the rest of that string, which is UTF-8; otherwise it returns NULL data. What it leaves
 * open stays so: the next item closes it with q8_json_close_to().
 */
typedef q8_bytes q8_item_writer(void *context, size_t index, q8_json *json);

/** Adds the passes that write the items after what `json` has, and then finish it. */
q8_status q8_json_write_items(q8_passes *passes, const q8_json *json, size_t count,
                              q8_item_writer *write, void *context, q8_error *err);
