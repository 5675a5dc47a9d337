/*
 * Linked with the server, this makes its allocations and disk writes fail on demand. The tests
 * steer it through a file that both map, which $Q8_FAULTS names; see faults.py.
 */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "kernels/base/memory.h"

typedef struct {
    _Atomic int64_t calls;       /* so far */
    _Atomic int64_t first, last; /* of the calls that fail, counting from 1 */
} fault;

typedef struct {
    fault allocation, disk;
    _Atomic int64_t disk_errno; /* or 0, to be killed */
    char disk_trace[256];       /* a letter for each call */
} controls;

static controls *shared;

/* Returns the call's number, negated if it is to fail. */
static int64_t count_call(fault *f)
{
    const int64_t number = ++f->calls;
    return number >= f->first && number <= f->last ? -number : number;
}

static bool allocation_fails(void)
{
    return count_call(&shared->allocation) < 0;
}

static bool disk_fails(char letter)
{
    const int64_t number = count_call(&shared->disk);
    if (llabs(number) < (int64_t)sizeof shared->disk_trace)
        shared->disk_trace[llabs(number) - 1] = letter;
    if (number > 0)
        return false;
    if (!shared->disk_errno)
        raise(SIGKILL);
    errno = (int)shared->disk_errno;
    return true;
}

__attribute__((constructor)) static void map_controls(void)
{
    const char *path = getenv("Q8_FAULTS");
    const int fd = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (shared == MAP_FAILED)
        abort();
    close(fd);
    q8_allocation_fails = allocation_fails;
}

/* The linker's --wrap sends the server's own calls here, but not those of shared libraries. */
// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,bugprone-macro-parentheses)
#define WRAP(letter, type, name, parameters, arguments)           \
    type __real_##name parameters;                                \
    type __wrap_##name parameters;                                \
    type __wrap_##name parameters                                 \
    {                                                             \
        return disk_fails(letter) ? -1 : __real_##name arguments; \
    }

WRAP('o', int, openat64, (int dir, const char *name, int flags, mode_t mode),
     (dir, name, flags, mode))
/* Short writes, as a filling disk makes them. */
WRAP('w', ssize_t, write, (int fd, const void *data, size_t size), (fd, data, q8_min(size, 4096)))
WRAP('s', int, fsync, (int fd), (fd))
WRAP('l', int, linkat, (int from_dir, const char *from, int dir, const char *to, int flags),
     (from_dir, from, dir, to, flags))
WRAP('r', int, renameat, (int from_dir, const char *from, int dir, const char *to),
     (from_dir, from, dir, to))
WRAP('u', int, unlinkat, (int dir, const char *name, int flags), (dir, name, flags))
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,bugprone-macro-parentheses)
