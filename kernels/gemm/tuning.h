/* The figures by which work is cut up for a kernel. */
#ifndef Q8_GEMM_TUNING_H
#define Q8_GEMM_TUNING_H

#include <stddef.h>

#include "kernels/isa/isa.h"

/**
 * What suits the CPUs that choose a kernel. No result depends on it. The rates are rough:
 * they size the tiles of a pass, and choose what is too cheap for a worker.
 */
typedef struct {
    size_t block_codes; /* stay in the second-level cache beside a strip of weights */
    size_t fewest_rows; /* with fewer in a block, the product waits for the weights */
    size_t multiply_adds_per_ns, weight_bytes_per_ns;
} q8_gemm_tuning;

const q8_gemm_tuning *q8_gemm_tuning_of(const q8_isa *isa);

#endif
