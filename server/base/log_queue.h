/*
 * The way from the log to standard error. Once the queue is started, a thread of its own does the
 * writing, so a reader that stalls holds up nothing else. Safe on any thread.
 */
#pragma once

#include <stddef.h>

/** Prints a line, with its newline, which says that `count` lines were dropped. */
typedef void q8_log_loss_printer(char *line, size_t size, size_t count);

/** Call it once, before other threads start. If no thread can be made, writes stay direct. */
void q8_log_queue_start(q8_log_loss_printer *print_loss);

/** Takes a line with its newline. A started queue never waits; if full, it drops the line. */
void q8_log_queue_add(const char *line, size_t size);

/** Waits until all has been written, but for no longer than two seconds. */
void q8_log_queue_flush(void);
