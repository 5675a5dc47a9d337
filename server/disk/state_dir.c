#include "server/disk/state_dir.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "server/base/log.h"
#include "server/disk/files.h"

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

static q8_status open_and_lock(const char *path, int *fd, q8_error *err)
{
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

q8_status q8_state_dir_open(q8_state_dir *dir, q8_error *err)
{
    Q8_TRY(make_directories(dir->path, err));
    return open_and_lock(dir->path, &dir->fd, err);
}

void q8_state_dir_close(q8_state_dir *dir)
{
    if (dir->fd >= 0)
        close(dir->fd);
    dir->fd = -1;
}

static bool is_at_its_path(const q8_state_dir *dir)
{
    struct stat held;
    struct stat named;
    return fstat(dir->fd, &held) == 0 && stat(dir->path, &named) == 0 &&
           held.st_dev == named.st_dev && held.st_ino == named.st_ino;
}

/*
 * Moves the lock to a directory that has taken the old one's place. A missing one is not made
 * again: it may only have been moved aside, and `mv` and `cp` would then put it inside the new one.
 */
static q8_status follow_path(q8_state_dir *dir, q8_error *err)
{
    if (is_at_its_path(dir))
        return Q8_OK;
    q8_state_dir successor = {.path = dir->path};
    if (open_and_lock(dir->path, &successor.fd, err) != Q8_OK) {
        q8_state_dir_close(&successor);
        return q8_fail_in(err, "the state directory was moved, removed or replaced; put it back");
    }
    /* Whoever put it there may not have synced its name. As at start-up, the parent may be shut. */
    sync_parent(dir->path);
    q8_state_dir_close(dir);
    *dir = successor;
    q8_log(Q8_WARNING,
           "the state directory '%s' was replaced; changes go to the new one, and a restart "
           "serves only what that holds",
           dir->path);
    return Q8_OK;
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

static q8_status confirm(const q8_state_dir *dir, const char *name, q8_error *err)
{
    if (fsync(dir->fd) != 0)
        return q8_file_error(err, "sync the directory of", name);
    if (!is_at_its_path(dir))
        return q8_fail(err, Q8_EIO, "'%s' was moved during the change; try again", dir->path);
    return Q8_OK;
}

static q8_status replace(const q8_state_dir *dir, const char *name, const q8_chunk *chunks,
                         q8_error *err)
{
    const int fd = dir->fd;
    const bool is_new = faccessat(fd, name, F_OK, 0) != 0 && errno == ENOENT;
    if (is_new && !chunks)
        return Q8_OK;
    if (swap_in(fd, name, chunks, is_new, err) == Q8_OK) {
        if (confirm(dir, name, err) == Q8_OK)
            return Q8_OK;
        if ((is_new ? unlinkat(fd, name, 0) : renameat(fd, old_file, fd, name)) != 0)
            return q8_fail_in(err, "the change is not in force, but may be after a restart");
        fsync(fd);
    }
    return q8_fail_in(err, "the state directory is unchanged");
}

typedef struct {
    char text[NAME_MAX + 1];
} file_name;

static file_name file_of(const char *model)
{
    file_name name;
    snprintf(name.text, sizeof name.text, "%s.safetensors", model);
    return name;
}

q8_status q8_state_dir_change(q8_state_dir *dir, const char *model, const q8_chunk *chunks,
                              q8_error *err)
{
    Q8_TRY(follow_path(dir, err));
    const q8_status status = replace(dir, file_of(model).text, chunks, err);
    remove_temporaries(dir->fd, &(q8_error){0});
    return status;
}

q8_status q8_state_dir_check_file(q8_state_dir *dir, const char *model, q8_error *err)
{
    Q8_TRY(follow_path(dir, err));
    if (faccessat(dir->fd, file_of(model).text, R_OK, 0) == 0)
        return Q8_OK;
    return q8_fail(err, Q8_ECONFLICT,
                   "the state directory no longer has a file to load model '%s' from; PUT the "
                   "model again, or DELETE it",
                   model);
}
