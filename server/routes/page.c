/* The page at /ui. Its files hold nothing of the server's, so they need no key. */
#include <string.h>

#include "server/routes/handlers.h"
#include "server/ui/files.h"

/* Trusted Types make the browser refuse every way of turning a string into markup. */
static const q8_metadata file_headers[] = {
    {"Content-Security-Policy",
     "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
     "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
     "require-trusted-types-for 'script'; trusted-types 'none'"},
    {"X-Content-Type-Options", "nosniff"},
    {MHD_HTTP_HEADER_CACHE_CONTROL, "no-cache"},
};

static q8_status send_file(q8_request *request, const char *name, q8_error *err)
{
    const q8_ui_file *file = q8_ui_files;
    while (file->name && strcmp(file->name, name) != 0)
        file++;
    if (!file->name)
        return q8_fail(err, Q8_ENOTFOUND, "the page has no file '%.100s'", name);
    for (size_t i = 0; i < Q8_LENGTH(file_headers); i++)
        Q8_TRY(q8_reply_header(&request->reply, file_headers[i].key, file_headers[i].value, err));
    request->reply.content_type = file->content_type;
    q8_output_borrow(&request->reply.body, file->text, strlen(file->text));
    return Q8_OK;
}

/* Every address of the page is relative, so that it works under a proxy's prefix too. */
static q8_status redirect(q8_request *request, const char *location, q8_error *err)
{
    request->status = MHD_HTTP_FOUND;
    return q8_reply_header(&request->reply, MHD_HTTP_HEADER_LOCATION, location, err);
}

q8_status q8_get_root_in_browser(q8_request *request, q8_error *err)
{
    Q8_TRY(q8_reply_header(&request->reply, MHD_HTTP_HEADER_VARY, MHD_HTTP_HEADER_ACCEPT, err));
    return redirect(request, "ui", err);
}

q8_status q8_get_page(q8_request *request, q8_error *err)
{
    return strcmp(request->path, "/ui/") == 0 ? redirect(request, "../ui", err)
                                              : send_file(request, "index.html", err);
}

q8_status q8_get_page_file(q8_request *request, q8_error *err)
{
    const char *name = request->parameters[0];
    return strcmp(name, "index.html") == 0 ? redirect(request, "../ui", err)
                                           : send_file(request, name, err);
}
