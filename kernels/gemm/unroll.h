/* For inner kernels, whose sums stay in registers only if every loop over them is unrolled. */
#pragma once

/*
 * Q8_TEMPLATE marks a function that is specialized for the constant sizes it is called with.
 * The tests define Q8_PORTABLE_KERNELS to emulate a set: no assembly, and no copies to compile.
 */
#ifdef Q8_PORTABLE_KERNELS
#define Q8_TEMPLATE static __attribute__((unused))
#else
#define Q8_TEMPLATE static inline __attribute__((always_inline))
#endif

#ifdef Q8_PORTABLE_KERNELS
#define Q8_UNROLL_PRAGMA
#elif defined(__clang__)
/* Given a count, clang unrolls a template's nested loops before it knows their real ones. */
#define Q8_UNROLL_PRAGMA _Pragma("clang loop unroll(full)")
#else
#define Q8_UNROLL_PRAGMA _Pragma("GCC unroll 16")
#endif

/** A loop of at most 16 rounds, their number a constant. */
// NOLINTBEGIN(bugprone-macro-parentheses): `index` is declared here
#define Q8_UNROLLED(index, count) Q8_UNROLL_PRAGMA for (size_t index = 0; index < (count); index++)
// NOLINTEND(bugprone-macro-parentheses)

/* These call `template(arguments..., n)`, where the constant n equals `value`. */
#define Q8_WITH_1_TO_3(value, template, ...)   \
    ((value) == 3   ? template(__VA_ARGS__, 3) \
     : (value) == 2 ? template(__VA_ARGS__, 2) \
                    : template(__VA_ARGS__, 1))
#define Q8_WITH_1_TO_4(value, template, ...) \
    ((value) == 4 ? template(__VA_ARGS__, 4) : Q8_WITH_1_TO_3(value, template, __VA_ARGS__))
#define Q8_WITH_1_TO_6(value, template, ...)   \
    ((value) == 6   ? template(__VA_ARGS__, 6) \
     : (value) == 5 ? template(__VA_ARGS__, 5) \
                    : Q8_WITH_1_TO_4(value, template, __VA_ARGS__))

/**
 * Covers a tile of `rows` rows by calls of `template(tile, first_panel, panels, rows)`. Each takes
 * as many panels as keep rows * panels within `room`, so that few rows still fill the registers.
 */
#define Q8_COVER_STRIP(template, room, tile, rows)                                \
    __extension__({                                                               \
        enum { WIDTH = (room) / (rows) >= 4 ? 4 : (room) / (rows) >= 2 ? 2 : 1 }; \
        size_t panel = 0;                                                         \
        for (; WIDTH > 1 && panel + WIDTH <= (tile)->panels; panel += WIDTH)      \
            template(tile, panel, WIDTH, rows);                                   \
        for (; panel < (tile)->panels; panel++)                                   \
            template(tile, panel, 1, rows);                                       \
    })
