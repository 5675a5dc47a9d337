#include "server/disk/files.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

q8_status q8_file_error(q8_error *err, const char *action, const char *path)
{
    const bool is_full = errno == ENOSPC || errno == EDQUOT || errno == EFBIG;
    /* strerror_r() differs between C libraries. For a system call's errno, strerror() gives a
     * constant in each of them. */
    q8_error_set(err, is_full ? Q8_EFULL : Q8_EIO, "cannot %s '%s': %s", action, path,
                 strerror(errno));
    return q8_failure(err);
}

/* The size is only a first guess, since pipes have none and files can grow. */
static q8_status read_all(q8_arena *arena, int fd, const char *path, q8_bytes *out, q8_error *err)
{
    struct stat info;
    if (fstat(fd, &info) != 0)
        return q8_file_error(err, "read", path);
    char *data = NULL;
    size_t size = 0;
    for (size_t capacity = 0;;) {
        if (size == capacity) {
            capacity = q8_max((size_t)info.st_size + 1, q8_size_mul(2, size));
            data = q8_resize(arena, data, size, capacity, err);
            if (!data)
                return q8_fail_in(err, "%s", path);
        }
        const ssize_t got = read(fd, data + size, capacity - size);
        if (got == 0)
            break;
        if (got < 0 && errno != EINTR)
            return q8_file_error(err, "read", path);
        size += got > 0 ? (size_t)got : 0;
    }
    data[size] = '\0';
    *out = (q8_bytes){data, size};
    return Q8_OK;
}

q8_status q8_file_read(q8_arena *arena, const char *path, q8_bytes *out, q8_error *err)
{
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return q8_file_error(err, "open", path);
    const q8_status status = read_all(arena, fd, path, out, err);
    close(fd);
    return status;
}

static bool write_chunks(int fd, const q8_chunk *chunk)
{
    for (; chunk; chunk = chunk->next) {
        for (size_t done = 0; done < chunk->size;) {
            const ssize_t written = write(fd, chunk->data + done, chunk->size - done);
            if (written < 0 && errno != EINTR)
                return false;
            done += written > 0 ? (size_t)written : 0;
        }
    }
    return true;
}

q8_status q8_file_write(int dir_fd, const char *name, const q8_chunk *chunks, q8_error *err)
{
    const int fd = openat(dir_fd, name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (fd < 0)
        return q8_file_error(err, "create", name);
    q8_status status = Q8_OK;
    if (!write_chunks(fd, chunks) || fsync(fd) != 0)
        status = q8_file_error(err, "write", name);
    if (close(fd) != 0 && status == Q8_OK)
        status = q8_file_error(err, "write", name);
    return status;
}
