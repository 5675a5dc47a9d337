/* Who may use the server, and who may change it. */
#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "server/http/connection.h"

static const char *bearer_key(const q8_request *request)
{
    static const char scheme[] = "Bearer ";
    const char *header = q8_request_header(request, MHD_HTTP_HEADER_AUTHORIZATION);
    if (!header || strncasecmp(header, scheme, strlen(scheme)) != 0)
        return "";
    return header + strlen(scheme) + strspn(header + strlen(scheme), " ");
}

/* Of HOST or HOST:PORT. No other name counts, since its owner can point it anywhere. */
static bool names_loopback(const char *authority)
{
    const bool is_bracketed = authority[0] == '[';
    const size_t length = is_bracketed ? strcspn(authority, "]") + 1 : strcspn(authority, ":");
    char host[32];
    if (length >= sizeof host)
        return false;
    snprintf(host, sizeof host, "%.*s", (int)length, authority);
    struct in_addr address;
    return strcasecmp(host, "localhost") == 0 || strcmp(host, "[::1]") == 0 ||
           (inet_pton(AF_INET, host, &address) == 1 &&
            ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET);
}

typedef struct {
    bool ignores_host;  /* a URL in the request line takes its place */
    const char *reason; /* why the request is not local, or NULL */
} locality;

static enum MHD_Result note_foreign_header(void *context, enum MHD_ValueKind kind, const char *name,
                                           const char *value)
{
    (void)kind;
    static const char *const forwarding[] = {"Forwarded", "X-Forwarded-", "X-Real-IP", "Via"};
    locality *found = context;
    for (size_t i = 0; i < Q8_LENGTH(forwarding); i++) {
        if (strncasecmp(name, forwarding[i], strlen(forwarding[i])) == 0)
            found->reason = "it came through a proxy";
    }
    const char *site = strstr(value, "://");
    if (strcasecmp(name, MHD_HTTP_HEADER_HOST) == 0 && !found->ignores_host &&
        !names_loopback(value))
        found->reason = "its Host is not a loopback address";
    else if (strcasecmp(name, "Origin") == 0 && !(site && names_loopback(site + strlen("://"))))
        found->reason = "it came from another site's page";
    return MHD_YES;
}

static q8_status check_local(q8_request *request, q8_error *err)
{
    const char *authority = q8_connection_of(request)->target_authority;
    locality found = {.ignores_host = authority != NULL};
    if (!request->http->is_loopback)
        found.reason = "the server listens beyond loopback";
    else if (authority && !names_loopback(authority))
        found.reason = "the host in its request line is not a loopback address";
    else
        MHD_get_connection_values(request->mhd, MHD_HEADER_KIND, note_foreign_header, &found);
    if (!found.reason)
        return Q8_OK;
    return q8_fail(err, Q8_EFORBIDDEN,
                   "only local requests may change models, and this is none: %s; start q8d with "
                   "--admin-key-file and send that key, or with --open-writes",
                   found.reason);
}

q8_status q8_access_check(q8_request *request, q8_access access, q8_error *err)
{
    const q8_keys *keys = request->http->keys;
    const bool needs_admin = access == Q8_ACCESS_CHANGE && keys->admin.count;
    if (access == Q8_ACCESS_OPEN)
        return Q8_OK;
    if (keys->api.count || needs_admin) {
        const char *key = bearer_key(request);
        if (q8_keys_include(keys->admin, key))
            return Q8_OK;
        if (!q8_keys_include(keys->api, key))
            return q8_fail(err, Q8_EUNAUTHORIZED, "the key is %s; send 'Authorization: Bearer KEY'",
                           *key ? "wrong" : "missing");
        if (needs_admin)
            return q8_fail(err, Q8_EFORBIDDEN,
                           "changing models needs the key of --admin-key-file, not the API key");
    }
    if (access == Q8_ACCESS_CHANGE && !request->http->config->open_writes)
        return check_local(request, err);
    return Q8_OK;
}
