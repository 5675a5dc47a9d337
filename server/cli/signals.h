/*
 * The signals that the server handles. Its other threads are started with them blocked, so the
 * loop's thread alone decides whether they are delivered.
 */
#pragma once

#include <signal.h>

#include "kernels/base/size.h"

static const int q8_handled_signals[] = {SIGTERM, SIGINT, SIGHUP};

/** Blocks them in this thread and in those that it starts. Returns the mask as it was. */
static inline sigset_t q8_signals_block(void)
{
    sigset_t blocked;
    sigset_t before;
    sigemptyset(&blocked);
    for (size_t i = 0; i < Q8_LENGTH(q8_handled_signals); i++)
        sigaddset(&blocked, q8_handled_signals[i]);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    return before;
}

static inline void q8_signals_restore(const sigset_t *mask)
{
    pthread_sigmask(SIG_SETMASK, mask, NULL);
}
