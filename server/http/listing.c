#include "server/http/listing.h"

#include <string.h>

enum {
    PIECE_BYTES = 16 << 10, /* a piece ends with the entry that takes it past this */
    ENTRY_BYTES = 6 << 10,  /* room for a usual entry, so that the piece need not be moved */
};

q8_output *q8_listing_item(q8_listing *listing)
{
    q8_output *out = &listing->piece->body;
    q8_output_text(out, listing->has_items ? ",\n" : "");
    listing->has_items = true;
    return out;
}

static bool is_full(const q8_reply *piece)
{
    return q8_output_size(&piece->body) >= PIECE_BYTES;
}

static void begin_section(q8_listing *listing)
{
    const q8_section *section = listing->section;
    listing->has_begun_section = true;
    listing->has_items = false;
    listing->last_name[0] = '\0';
    if (section->text)
        q8_output_text(&listing->piece->body, section->text);
    if (section->begin)
        section->begin(listing);
}

/* Returns whether the section is complete. Its place is kept as a name, since positions shift. */
static bool write_entries(q8_listing *listing)
{
    const q8_catalog *catalog = &listing->http->store->catalog;
    for (size_t i = q8_catalog_position_after(catalog, listing->last_name); i < catalog->count;
         i++) {
        const q8_entry *entry = catalog->entries[i];
        listing->section->write_entry(listing, entry);
        if (is_full(listing->piece)) {
            memcpy(listing->last_name, entry->name, sizeof listing->last_name);
            return false;
        }
    }
    return true;
}

q8_status q8_listing_write(q8_listing *listing, q8_reply *piece, q8_error *err)
{
    listing->piece = piece;
    q8_output_reserve(&piece->body, PIECE_BYTES + ENTRY_BYTES);
    while (!q8_listing_has_ended(listing) && !is_full(piece)) {
        if (!listing->has_begun_section)
            begin_section(listing);
        if (!listing->section->write_entry || write_entries(listing)) {
            listing->section++;
            listing->has_begun_section = false;
        }
    }
    return q8_output_status(&piece->body, err);
}

q8_status q8_listing_start(q8_request *request, const q8_section *sections, size_t count,
                           q8_error *err)
{
    q8_listing *listing = q8_alloc(&request->arena, sizeof *listing, err);
    Q8_TRY_ALLOC(listing, err);
    *listing = (q8_listing){.http = request->http, .section = sections, .end = sections + count};
    Q8_TRY(q8_listing_write(listing, &request->reply, err));
    if (!q8_listing_has_ended(listing))
        request->listing = listing;
    return Q8_OK;
}
