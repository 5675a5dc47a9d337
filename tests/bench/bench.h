/* The C side of the benchmarks: loops that Python calls through ctypes, and times. */
#ifndef Q8_TESTS_BENCH_H
#define Q8_TESTS_BENCH_H

/** Declares and starts to define a function that Python may call. */
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a declaration
#define BENCH_EXPORT(signature)                       \
    __attribute__((visibility("default"))) signature; \
    signature
// NOLINTEND(bugprone-macro-parentheses)

#endif
