/* q8d health: a readiness probe for containers that have no curl. */
#include <arpa/inet.h>
#include <errno.h>
#include <gnutls/gnutls.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>
#include <uv.h>

#include "server/cli/flags.h"
#include "server/http/errors.h"

typedef struct {
    size_t timeout_ms;
} health_settings;

typedef struct {
    char host[256], port[8], path[512];
    bool uses_tls;
    size_t timeout_ms;
} target;

/* With no URL, the server is the one that `q8d serve` would start in this environment. */
static void local_target(target *t)
{
    const char *host = q8_flag_variable("host");
    const char *port = q8_flag_variable("port");
    const bool is_any = !host || strcmp(host, "0.0.0.0") == 0 || strcmp(host, "::") == 0;
    snprintf(t->host, sizeof t->host, "%s", is_any ? "127.0.0.1" : host);
    snprintf(t->port, sizeof t->port, "%s", port ? port : "8000");
    t->uses_tls = q8_flag_variable("tls-cert") != NULL;
}

static q8_status parse_url(const char *url, target *t, q8_error *err)
{
    const char *scheme_end = strstr(url, "://");
    t->uses_tls = strncmp(url, "https://", strlen("https://")) == 0;
    if (scheme_end && !t->uses_tls && strncmp(url, "http://", strlen("http://")) != 0)
        return q8_fail(err, Q8_EINVAL, "'%s': expected an http:// or https:// URL", url);
    const char *host = scheme_end ? scheme_end + strlen("://") : url;
    const bool is_bracketed = *host == '[';
    host += is_bracketed;
    const int host_length = (int)strcspn(host, is_bracketed ? "]" : ":/");
    const char *rest = host + host_length + (host[host_length] == ']');
    const char *path = rest + strcspn(rest, "/");
    snprintf(t->host, sizeof t->host, "%.*s", host_length, host);
    if (*rest == ':')
        snprintf(t->port, sizeof t->port, "%.*s", (int)(path - rest - 1), rest + 1);
    else
        snprintf(t->port, sizeof t->port, "%s", t->uses_tls ? "443" : "80");
    if (strlen(path) > 1)
        snprintf(t->path, sizeof t->path, "%s", path);
    return Q8_OK;
}

static void set_timeout(int fd, uint64_t ms)
{
    const struct timeval timeout = {(time_t)(ms / 1000), (long)(ms % 1000 * 1000)};
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
}

static q8_status connect_to(const target *t, int *fd, q8_error *err)
{
    struct addrinfo *found;
    const int failure =
        getaddrinfo(t->host, t->port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (failure)
        return q8_fail(err, Q8_EIO, "%s", gai_strerror(failure));
    q8_status status = Q8_EIO;
    for (const struct addrinfo *address = found; address && status != Q8_OK;
         address = address->ai_next) {
        *fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
        set_timeout(*fd, t->timeout_ms);
        status = connect(*fd, address->ai_addr, address->ai_addrlen) == 0
                     ? Q8_OK
                     : q8_fail(err, Q8_EIO, "%s", strerror(errno));
        if (status != Q8_OK)
            close(*fd);
    }
    freeaddrinfo(found);
    return status;
}

static q8_status exchange_plain(int fd, const char *request, char *reply, size_t size,
                                q8_error *err)
{
    if (dprintf(fd, "%s", request) < 0 || recv(fd, reply, size, MSG_WAITALL) < 0)
        return q8_fail(err, Q8_EIO, "no answer: %s", strerror(errno));
    return Q8_OK;
}

static uint64_t now_ms(void)
{
    return uv_hrtime() / 1000000;
}

/*
 * GnuTLS asks for a call to be repeated after a signal, a warning, or a message that holds no
 * data, such as a session ticket. It does so when the socket times out too, hence the deadline.
 */
static bool should_repeat(gnutls_session_t session, ssize_t *result, uint64_t deadline_ms)
{
    if (*result >= 0 || gnutls_error_is_fatal((int)*result))
        return false;
    const uint64_t now = now_ms();
    if (now >= deadline_ms) {
        *result = GNUTLS_E_TIMEDOUT;
        return false;
    }
    set_timeout(gnutls_transport_get_int(session), deadline_ms - now);
    return true;
}

/* Returns a negative GnuTLS code on failure. */
static ssize_t converse(gnutls_session_t session, uint64_t deadline_ms, const char *request,
                        char *reply, size_t size)
{
    ssize_t result;
    do
        result = gnutls_handshake(session);
    while (should_repeat(session, &result, deadline_ms));
    if (result < 0)
        return result;
    do
        result = gnutls_record_send(session, request, strlen(request));
    while (should_repeat(session, &result, deadline_ms));
    for (size_t have = 0; result > 0 && have < size; have += (size_t)result) {
        do
            result = gnutls_record_recv(session, reply + have, size - have);
        while (should_repeat(session, &result, deadline_ms));
    }
    return result;
}

/* A proxy picks its certificate by this. RFC 6066 allows no address in it, and no final dot. */
static int send_server_name(gnutls_session_t session, const char *host)
{
    struct in_addr address;
    if (strchr(host, ':') || inet_aton(host, &address))
        return 0;
    const size_t length = strlen(host);
    return gnutls_server_name_set(session, GNUTLS_NAME_DNS, host,
                                  length - (length && host[length - 1] == '.'));
}

/* The certificate is not verified: it seldom names the address that a probe uses, and nothing
 * secret is sent. */
static q8_status exchange_tls(int fd, const target *t, const char *request, char *reply,
                              size_t size, q8_error *err)
{
    gnutls_session_t session = NULL;
    gnutls_certificate_credentials_t credentials = NULL;
    ssize_t result = gnutls_certificate_allocate_credentials(&credentials);
    if (result >= 0)
        result = gnutls_init(&session, GNUTLS_CLIENT | GNUTLS_NO_TICKETS);
    if (result >= 0)
        result = gnutls_set_default_priority(session);
    if (result >= 0)
        result = gnutls_credentials_set(session, GNUTLS_CRD_CERTIFICATE, credentials);
    if (result >= 0)
        result = send_server_name(session, t->host);
    if (result >= 0) {
        gnutls_transport_set_int(session, fd);
        gnutls_handshake_set_timeout(session, 0); /* the socket's own timeouts apply */
        result = converse(session, now_ms() + t->timeout_ms, request, reply, size);
    }
    gnutls_deinit(session);
    if (credentials)
        gnutls_certificate_free_credentials(credentials);
    if (result < 0)
        return q8_fail(err, Q8_EIO, "no answer over TLS: %s", gnutls_strerror((int)result));
    return Q8_OK;
}

static q8_status ask(int fd, const target *t, q8_error *err)
{
    char request[sizeof *t + 64];
    const bool is_ipv6 = strchr(t->host, ':') != NULL;
    const bool is_usual_port = strcmp(t->port, t->uses_tls ? "443" : "80") == 0;
    snprintf(request, sizeof request,
             "GET %s HTTP/1.1\r\nHost: %s%s%s%s%s\r\nConnection: close\r\n\r\n", t->path,
             is_ipv6 ? "[" : "", t->host, is_ipv6 ? "]" : "", is_usual_port ? "" : ":",
             is_usual_port ? "" : t->port);
    char line[sizeof "HTTP/1.1 200"] = "";
    Q8_TRY(t->uses_tls ? exchange_tls(fd, t, request, line, sizeof line - 1, err)
                       : exchange_plain(fd, request, line, sizeof line - 1, err));
    if (strncmp(line, "HTTP/1.", strlen("HTTP/1.")) != 0)
        return q8_fail(err, Q8_EIO, "the answer is not HTTP");
    const char *status = line + strlen("HTTP/1.1 ");
    if (strcmp(status, "200") != 0)
        return q8_fail(err, Q8_ENOTREADY, "the status is %s", status);
    return Q8_OK;
}

static q8_status run_health(void *context, q8_strings operands, q8_error *err)
{
    const health_settings *settings = context;
    target t = {.path = "/v2/health/ready", .timeout_ms = settings->timeout_ms};
    if (operands.count)
        Q8_TRY(parse_url(operands.items[0], &t, err));
    else
        local_target(&t);
    int fd = -1;
    q8_status status = connect_to(&t, &fd, err);
    if (status == Q8_OK) {
        status = ask(fd, &t, err);
        close(fd);
    }
    if (status != Q8_OK)
        return q8_fail_in(err, "%s port %s is not ready", t.host, t.port);
    puts("ready");
    return Q8_OK;
}

static const q8_flag flags[] = {
    {"timeout", Q8_FLAG_SECONDS, offsetof(health_settings, timeout_ms), "TIME", "3s",
     "How long to wait for an answer", .min = 1},
    {0},
};

const q8_command q8_command_health = {
    .name = "health",
    .operands = "[URL]",
    .help = "Exit with 0 if the server is ready; by default, the one at Q8D_HOST and Q8D_PORT.",
    .flags = flags,
    .settings_size = sizeof(health_settings),
    .max_operands = 1,
    .run = run_health,
};
