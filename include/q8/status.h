#ifndef Q8_STATUS_H
#define Q8_STATUS_H

#ifdef __cplusplus
extern "C" {
#endif

#define Q8_API __attribute__((visibility("default")))

/** Q8_OK, or a kind of failure. Later versions may add kinds. */
typedef int q8_status;

enum {
    Q8_OK = 0,
    Q8_EINVAL = 1,    /* an argument has no meaning */
    Q8_ETOOLARGE = 2, /* a size cannot be addressed */
    Q8_ENOMEM = 3,
};

/** Filled in by a function that fails; untouched by one that succeeds. */
typedef struct {
    q8_status status;
    char message[508]; /* what is wrong, where, and what was expected */
} q8_error;

/** Returns a static string such as "invalid_argument". */
Q8_API const char *q8_status_name(q8_status status);

#ifdef __cplusplus
}
#endif

#endif
