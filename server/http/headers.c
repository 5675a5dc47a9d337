#include "server/http/headers.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

bool q8_is_word(q8_bytes text, const char *word)
{
    return text.size == strlen(word) && strncasecmp(text.data, word, text.size) == 0;
}

static bool is_blank(char c)
{
    return c == ' ' || c == '\t';
}

/* Takes from `rest` what precedes the first separator outside quotes, and that separator. */
static q8_bytes take_until(q8_bytes *rest, char separator)
{
    const char *start = rest->data;
    const char *const limit = start + rest->size;
    const char *end = start;
    for (bool is_quoted = false; end < limit && (is_quoted || *end != separator); end++)
        is_quoted ^= *end == '"';
    const char *next = end < limit ? end + 1 : end;
    *rest = (q8_bytes){next, (size_t)(limit - next)};
    while (start < end && is_blank(*start))
        start++;
    while (start < end && is_blank(end[-1]))
        end--;
    return (q8_bytes){start, (size_t)(end - start)};
}

q8_bytes q8_without_parameters(q8_bytes item)
{
    return take_until(&item, ';');
}

typedef struct {
    q8_bytes name;
    q8_item_fn *visit;
    void *context;
    bool is_present;
} item_walk;

static enum MHD_Result visit_line(void *context, enum MHD_ValueKind kind, const char *name,
                                  size_t name_size, const char *value, size_t value_size)
{
    (void)kind;
    item_walk *walk = context;
    if (name_size != walk->name.size || strcasecmp(name, walk->name.data) != 0)
        return MHD_YES;
    walk->is_present = true;
    for (q8_bytes rest = {value, value_size}; rest.size;)
        walk->visit(walk->context, take_until(&rest, ','));
    return MHD_YES;
}

bool q8_header_items(const q8_request *request, const char *name, q8_item_fn *visit, void *context)
{
    item_walk walk = {{name, strlen(name)}, visit, context, false};
    MHD_get_connection_values_n(request->mhd, MHD_HEADER_KIND, visit_line, &walk);
    return walk.is_present;
}

/* ---- Preferences: RFC 9110, section 12 ---- */

/* How much a client likes one choice. The most specific item that covers the choice decides. */
typedef struct {
    const char *names[4]; /* from the least specific on, ended by NULL */
    size_t specificity;   /* of the deciding name, counting from 1; 0 if none was listed */
    double quality;
} preference;

static double quality_in(q8_bytes parameters)
{
    while (parameters.size) {
        q8_bytes value = take_until(&parameters, ';');
        if (q8_is_word(take_until(&value, '='), "q"))
            return strtod(value.data, NULL); /* the header's line ends in a NUL */
    }
    return 1;
}

/* The context is a pair of preferences. */
static void note_preferences(void *context, q8_bytes item)
{
    preference *pair = context;
    const q8_bytes name = take_until(&item, ';');
    for (preference *p = pair; p < pair + 2; p++) {
        for (size_t i = p->specificity; p->names[i]; i++) {
            if (q8_is_word(name, p->names[i])) {
                p->specificity = i + 1;
                p->quality = quality_in(item);
            }
        }
    }
}

bool q8_prefers_json(const q8_request *request)
{
    preference pair[] = {{.names = {"*/*", "application/*", "application/json"}},
                         {.names = {"*/*", "application/*", "application/octet-stream"}}};
    q8_header_items(request, MHD_HTTP_HEADER_ACCEPT, note_preferences, pair);
    const preference *json = &pair[0];
    const preference *binary = &pair[1];
    const bool is_named = !json->names[json->specificity];
    return json->quality > 0 &&
           (is_named ? json->quality >= binary->quality : json->quality > binary->quality);
}

bool q8_prefers_html(const q8_request *request)
{
    /* Java's HttpURLConnection sends this for every program that names no type. */
    static const char java_default[] = "text/html, image/gif, image/jpeg,";
    const char *accept = q8_request_header(request, MHD_HTTP_HEADER_ACCEPT);
    if (!accept || strncmp(accept, java_default, strlen(java_default)) == 0)
        return false;
    preference pair[] = {{.names = {"text/html"}},
                         {.names = {"*/*", "application/*", "application/json"}}};
    q8_header_items(request, MHD_HTTP_HEADER_ACCEPT, note_preferences, pair);
    return pair[0].quality > pair[1].quality;
}

bool q8_accepts_gzip(const q8_request *request)
{
    preference pair[] = {{.names = {"*", "x-gzip", "gzip"}}, {.names = {"*", "identity"}}};
    q8_header_items(request, MHD_HTTP_HEADER_ACCEPT_ENCODING, note_preferences, pair);
    return pair[0].quality > 0 && pair[0].quality >= pair[1].quality;
}
