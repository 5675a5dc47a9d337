#include "server/base/log_queue.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <stdbool.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>
#include <uv.h>

#include "kernels/base/size.h"

enum { BATCH_BYTES = 1 << 20, FLUSH_NS = 2000000000 };

typedef struct {
    size_t size;
    size_t dropped; /* lines that came after the text, and found no room */
    char text[BATCH_BYTES];
} batch;

static struct {
    bool is_started;
    q8_log_loss_printer *print_loss;
    uv_mutex_t mutex; /* guards the rest, and is never held during a write */
    uv_cond_t has_lines, is_idle;
    bool is_writing;
    batch *filling; /* the other one is the writer's */
    batch batches[2];
} queue;

/* Not through stdio, whose lock a blocked writer would keep from exit(). */
static bool write_all(const char *text, size_t size)
{
    while (size) {
        const ssize_t written = writev(STDERR_FILENO, &(struct iovec){(void *)text, size}, 1);
        if (written > 0) {
            text += written;
            size -= (size_t)written;
        } else if (written < 0 && errno == EAGAIN) { /* the parent made it non-blocking */
            poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, -1);
        } else if (written == 0 || errno != EINTR) {
            return false;
        }
    }
    return true;
}

/* Whole lines, and if possible no more than a pipe keeps apart from other processes' writes. */
static size_t piece_size(const char *text, size_t size)
{
    const char *last = memrchr(text, '\n', q8_min(size, PIPE_BUF));
    if (!last)
        last = memchr(text, '\n', size);
    return (size_t)(last + 1 - text);
}

static size_t count_lines(const char *text, size_t size)
{
    size_t count = 0;
    for (size_t i = 0; i < size; i++)
        count += text[i] == '\n';
    return count;
}

/* Empties the batch. `lost` counts the lines whose loss has not been reported yet. */
static void write_batch(batch *b, size_t *lost)
{
    for (size_t at = 0, size; at < b->size; at += size) {
        size = piece_size(b->text + at, b->size - at);
        if (!write_all(b->text + at, size))
            *lost += count_lines(b->text + at, size);
    }
    *lost += b->dropped;
    b->size = b->dropped = 0;
    if (*lost) {
        char line[256];
        queue.print_loss(line, sizeof line, *lost);
        if (write_all(line, strlen(line)))
            *lost = 0;
    }
}

static bool is_empty(const batch *b)
{
    return !b->size && !b->dropped;
}

static void *write_forever(void *unused)
{
    for (size_t lost = 0;;) {
        uv_mutex_lock(&queue.mutex);
        queue.is_writing = false;
        while (is_empty(queue.filling)) {
            uv_cond_broadcast(&queue.is_idle);
            uv_cond_wait(&queue.has_lines, &queue.mutex);
        }
        batch *taken = queue.filling;
        queue.filling = &queue.batches[taken == &queue.batches[0]];
        queue.is_writing = true;
        uv_mutex_unlock(&queue.mutex);
        write_batch(taken, &lost);
    }
    return unused;
}

void q8_log_queue_start(q8_log_loss_printer *print_loss)
{
    queue.print_loss = print_loss;
    queue.filling = &queue.batches[0];
    pthread_t writer;
    if (uv_mutex_init(&queue.mutex) || uv_cond_init(&queue.has_lines) ||
        uv_cond_init(&queue.is_idle) || pthread_create(&writer, NULL, write_forever, NULL))
        return;
    pthread_setname_np(writer, "q8d-log");
    pthread_detach(writer);
    queue.is_started = true;
}

void q8_log_queue_add(const char *line, size_t size)
{
    if (!queue.is_started) {
        write_all(line, size);
        return;
    }
    uv_mutex_lock(&queue.mutex);
    batch *b = queue.filling;
    /* Shorter lines do not slip in after a drop, so that its report stands where the gap is. */
    if (b->dropped || size > sizeof b->text - b->size) {
        b->dropped++;
    } else {
        memcpy(b->text + b->size, line, size);
        b->size += size;
    }
    uv_mutex_unlock(&queue.mutex);
    uv_cond_signal(&queue.has_lines);
}

void q8_log_queue_flush(void)
{
    if (!queue.is_started)
        return;
    uint64_t now = uv_hrtime();
    const uint64_t deadline = now + FLUSH_NS;
    uv_mutex_lock(&queue.mutex);
    for (; (queue.is_writing || !is_empty(queue.filling)) && now < deadline; now = uv_hrtime())
        uv_cond_timedwait(&queue.is_idle, &queue.mutex, deadline - now);
    uv_mutex_unlock(&queue.mutex);
}
