/* An instruction set as its users see it: a GEMM kernel, vector kernels, and their tuning. */
#pragma once

#include "kernels/vector/vector.h"

typedef struct q8_gemm_kernel q8_gemm_kernel;

typedef struct {
    const char *name;        /* as --isa takes it: scalar, avx2, neon and so on */
    bool (*is_usable)(void); /* by this CPU and this operating system */
    const q8_gemm_kernel *gemm;
    const q8_vector_kernels *vector;
} q8_isa;

/**
 * What suits the CPUs that choose a kernel. No result depends on it. The rates are rough:
 * they size the tiles of a pass, and choose what is too cheap for a worker.
 */
typedef struct {
    size_t block_codes; /* stay in the second-level cache beside a strip of weights */
    size_t fewest_rows; /* with fewer in a block, the product waits for the weights */
    size_t multiply_adds_per_ns, weights_per_ns;
} q8_gemm_tuning;

const q8_gemm_tuning *q8_gemm_tuning_of(const q8_isa *isa);
