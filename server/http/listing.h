/*
 * Replies that grow with the number of models. They are written a piece at a time, as the client
 * takes them, so they neither keep other requests waiting nor fill memory. Models may come and go
 * between pieces: each section has a name at most once, and has every name that was there
 * throughout.
 */
#pragma once

#include "server/http/request.h"

/** One walk over the catalog, in name order. Any member may be NULL. */
typedef struct {
    const char *text;                   /* comes first */
    void (*begin)(q8_listing *listing); /* writes what follows that */
    void (*write_entry)(q8_listing *listing, const q8_entry *entry);
    const void *context;
} q8_section;

struct q8_listing {
    const q8_http *http;
    const q8_section *section; /* the one being written */
    q8_reply *piece;           /* write to its body, and have it hold any model that is borrowed */

    const q8_section *end;
    bool has_begun_section, has_items;
    char last_name[Q8_MAX_MODEL_NAME + 1]; /* of the section's entries so far */
};

/** Makes the sections, which are static, the body of the reply. A short one is written at once. */
q8_status q8_listing_start(q8_request *request, const q8_section *sections, size_t count,
                           q8_error *err);

/** Begins an item of a JSON array, with a comma if it needs one. Returns where to write it. */
q8_output *q8_listing_item(q8_listing *listing);

/** Writes the next piece into an empty reply. It holds some text unless the listing has ended. */
q8_status q8_listing_write(q8_listing *listing, q8_reply *piece, q8_error *err);

static inline bool q8_listing_has_ended(const q8_listing *listing)
{
    return listing->section == listing->end;
}

/** For response.c: sends the reply's body, and then the rest of `request->listing`. */
struct MHD_Response *q8_stream_response(q8_request *request, q8_error *err);
