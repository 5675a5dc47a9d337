#include "server/http/conditions.h"

#include <string.h>

#include "server/http/headers.h"

enum { MODEL_TAG = 1, FILE_TAG = 2, EITHER_TAG = MODEL_TAG | FILE_TAG };

typedef struct {
    const char *checksum;
    bool allows_weak;
    unsigned found; /* which of the model's tags are listed */
} tag_search;

static bool skip(q8_bytes *text, const char *prefix)
{
    const size_t length = strlen(prefix);
    if (text->size < length || memcmp(text->data, prefix, length) != 0)
        return false;
    *text = (q8_bytes){(const char *)text->data + length, text->size - length};
    return true;
}

/* The quotes that people forget are not insisted on. */
static void note_tag(void *context, q8_bytes tag)
{
    tag_search *search = context;
    if (!search->checksum || (skip(&tag, "W/") && !search->allows_weak))
        return;
    if (q8_is_word(tag, "*"))
        search->found = EITHER_TAG;
    const bool is_quoted = skip(&tag, "\"");
    if (!skip(&tag, search->checksum))
        return;
    const unsigned kind = skip(&tag, Q8_FILE_TAG_SUFFIX) ? FILE_TAG : MODEL_TAG;
    if (q8_is_word(tag, is_quoted ? "\"" : ""))
        search->found |= kind;
}

static unsigned tags_not_wanted(const q8_request *request, const char *checksum)
{
    tag_search search = {.checksum = checksum, .allows_weak = true};
    q8_header_items(request, MHD_HTTP_HEADER_IF_NONE_MATCH, note_tag, &search);
    return search.found;
}

q8_status q8_check_conditions(const q8_request *request, const char *checksum, q8_error *err)
{
    const char *name = request->parameters[0];
    tag_search search = {.checksum = checksum};
    if (q8_header_items(request, MHD_HTTP_HEADER_IF_MATCH, note_tag, &search) && !search.found) {
        if (!checksum)
            return q8_fail(err, Q8_EPRECONDITION, "If-Match: there is no model '%s'", name);
        return q8_fail(err, Q8_EPRECONDITION, "If-Match: the ETag of model '%s' is now \"%s\"",
                       name, checksum);
    }
    if (tags_not_wanted(request, checksum) && strcmp(request->route->method, "GET") != 0)
        return q8_fail(err, Q8_EPRECONDITION,
                       "If-None-Match: model '%s' exists, with the ETag \"%s\"", name, checksum);
    return Q8_OK;
}

bool q8_answer_if_unmodified(q8_request *request)
{
    const unsigned tag = request->reply_tag == Q8_TAG_OF_FILE ? FILE_TAG : MODEL_TAG;
    if (!(tags_not_wanted(request, request->model->checksum) & tag))
        return false;
    request->status = MHD_HTTP_NOT_MODIFIED;
    return true;
}
