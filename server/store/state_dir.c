#include "server/store/state_dir.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "server/store/files.h"

/* Hidden, so that no scan takes them for models. */
static const char new_file[] = ".q8d-new";
static const char old_file[] = ".q8d-old";

static bool sync_parent(const char *path)
{
    char parent[PATH_MAX + sizeof "/.."];
    snprintf(parent, sizeof parent, "%s/..", path);
    const int fd = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    const bool is_synced = fd >= 0 && fsync(fd) == 0;
    if (fd >= 0)
        close(fd);
    return is_synced;
}

static q8_status make_directories(const char *path, q8_error *err)
{
    char part[PATH_MAX];
    for (size_t end = 1; end <= strlen(path) && end < sizeof part; end++) {
        if (path[end] != '/' && path[end] != '\0')
            continue;
        snprintf(part, sizeof part, "%.*s", (int)end, path);
        if (access(part, F_OK) != 0 && (mkdir(part, 0777) != 0 || !sync_parent(part)))
            return q8_file_error(err, "create", part);
    }
    return Q8_OK;
}

static q8_status remove_temporaries(int fd, q8_error *err)
{
    const char *const names[] = {new_file, old_file};
    for (size_t i = 0; i < Q8_LENGTH(names); i++) {
        if (unlinkat(fd, names[i], 0) != 0 && errno != ENOENT)
            return q8_file_error(err, "remove", names[i]);
    }
    return Q8_OK;
}

q8_status q8_state_dir_open(const char *path, int *fd, q8_error *err)
{
    Q8_TRY(make_directories(path, err));
    *fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (*fd < 0)
        return q8_file_error(err, "open", path);
    if (flock(*fd, LOCK_EX | LOCK_NB) != 0)
        return errno == EWOULDBLOCK
                   ? q8_fail(err, Q8_ECONFLICT, "'%s' is locked: another q8d is using it", path)
                   : q8_file_error(err, "lock", path);
    if (access(path, W_OK) != 0)
        return q8_file_error(err, "write to", path);
    return remove_temporaries(*fd, err);
}

/* Where there are no hard links, a change goes ahead without a way back. */
static q8_status keep_old_file(int fd, const char *name, q8_error *err)
{
    if (linkat(fd, name, fd, old_file, 0) == 0 || errno == EPERM || errno == ENOTSUP ||
        errno == ENOSYS)
        return Q8_OK;
    return q8_file_error(err, "link", name);
}

/* Afterwards any old file has the name `old_file`, so that it can be put back. */
static q8_status swap_in(int fd, const char *name, const q8_chunk *chunks, bool is_new,
                         q8_error *err)
{
    /* An earlier failure may have left them, and a rename onto a file's own link does nothing. */
    Q8_TRY(remove_temporaries(fd, err));
    if (chunks)
        Q8_TRY(q8_file_write(fd, new_file, chunks, err));
    if (chunks && !is_new)
        Q8_TRY(keep_old_file(fd, name, err));
    if (renameat(fd, chunks ? new_file : name, fd, chunks ? name : old_file) != 0)
        return q8_file_error(err, "rename", name);
    return Q8_OK;
}

static q8_status replace(int fd, const char *name, const q8_chunk *chunks, q8_error *err)
{
    const bool is_new = faccessat(fd, name, F_OK, 0) != 0 && errno == ENOENT;
    if (is_new && !chunks)
        return Q8_OK;
    if (swap_in(fd, name, chunks, is_new, err) == Q8_OK) {
        if (fsync(fd) == 0)
            return Q8_OK;
        q8_file_error(err, "sync the directory of", name);
        if ((is_new ? unlinkat(fd, name, 0) : renameat(fd, old_file, fd, name)) != 0)
            return q8_fail_in(err, "the change is not in force, but may be after a restart");
        fsync(fd);
    }
    return q8_fail_in(err, "the state directory is unchanged");
}

q8_status q8_state_dir_change(int fd, const char *model, const q8_chunk *chunks, q8_error *err)
{
    char name[NAME_MAX + 1];
    snprintf(name, sizeof name, "%s.safetensors", model);
    const q8_status status = replace(fd, name, chunks, err);
    remove_temporaries(fd, &(q8_error){0});
    return status;
}
