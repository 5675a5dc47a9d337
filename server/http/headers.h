/* Request headers whose value is a list, which may be spread over several lines. */
#pragma once

#include "server/http/request.h"

/** Whether `text` is `word`, in any case. */
bool q8_is_word(q8_bytes text, const char *word);

/** An item of a list, or a Content-Type, without its parameters. */
q8_bytes q8_without_parameters(q8_bytes item);

typedef void q8_item_fn(void *context, q8_bytes item);

/** Visits each item of all lines of that name, trimmed. Returns whether there was such a line. */
bool q8_header_items(const q8_request *request, const char *name, q8_item_fn *visit, void *context);

/** Whether Accept prefers JSON to binary, or names JSON and likes the two equally. */
bool q8_prefers_json(const q8_request *request);

/** Whether Accept prefers HTML to JSON, as that of a browser does when it opens an address. */
bool q8_prefers_html(const q8_request *request);

bool q8_accepts_gzip(const q8_request *request);
