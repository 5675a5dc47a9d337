/* A linear layer, for programs that embed libq8. */
#ifndef Q8_LINEAR_H
#define Q8_LINEAR_H

#include <stddef.h>
#include <stdint.h>

#include <q8/precision.h>
#include <q8/status.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Immutable once created, so any number of threads may run it at once.
 *
 * On a CPU with AMX, creating one asks Linux to let the process use the tile registers. After that,
 * sigaltstack() needs at least sysconf(_SC_SIGSTKSZ) bytes. As the ABI allows, running one does not
 * keep the calling thread's own tile configuration.
 */
typedef struct q8_linear q8_linear;

/**
 * Creates a layer from a row-major [outputs, inputs] matrix, which it quantizes with one scale per
 * output. `bias` is NULL or has `outputs` values. Nothing that is passed in is needed afterwards.
 * The layer is released with q8_linear_free().
 *
 * Returns Q8_OK, Q8_EINVAL (a weight is not finite), Q8_ETOOLARGE or Q8_ENOMEM. On failure,
 * `*layer` is NULL and `err`, which may not be NULL, holds the reason.
 */
Q8_API q8_status q8_linear_create(size_t outputs, size_t inputs, const float *weight,
                                  const float *bias, q8_linear **layer, q8_error *err);

/** The same in any precision. A value that names none is Q8_EINVAL. */
Q8_API q8_status q8_linear_create_with_precision(size_t outputs, size_t inputs, const float *weight,
                                                 const float *bias, q8_precision precision,
                                                 q8_linear **layer, q8_error *err);

/**
 * The same from weights that are already quantized: row i stands for its codes times `scales[i]`.
 * A scale that is not finite and positive is Q8_EINVAL.
 */
Q8_API q8_status q8_linear_create_int8(size_t outputs, size_t inputs, const int8_t *weight,
                                       const float *scales, const float *bias, q8_linear **layer,
                                       q8_error *err);

/**
 * Computes input * transposed weight + bias on the calling thread, from [rows, inputs] into
 * [rows, outputs]; the two may not overlap. A row's result depends neither on the other rows nor on
 * the CPU. This holds in the default floating-point mode: rounding to nearest, and no flushing to
 * zero. A row that is not finite gives NaN, or in float32 whatever IEEE 754 makes of it.
 *
 * Returns Q8_OK, Q8_ETOOLARGE or Q8_ENOMEM. On failure, `err` holds the reason and `output` is
 * unspecified.
 */
Q8_API q8_status q8_linear_run(const q8_linear *layer, size_t rows, const float *input,
                               float *output, q8_error *err);

/** The instruction set that the layer runs on, as a static string such as "avx2". */
Q8_API const char *q8_linear_isa(const q8_linear *layer);

/** Releases a layer that no thread is running. NULL is allowed. */
Q8_API void q8_linear_free(q8_linear *layer);

#ifdef __cplusplus
}
#endif

#endif
