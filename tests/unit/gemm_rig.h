/* What the GEMM suites share: the kernels under test, data, and a naive product to compare with. */
#ifndef Q8_TESTS_GEMM_RIG_H
#define Q8_TESTS_GEMM_RIG_H

#include "kernels/gemm/gemm.h"
#include "kernels/isa/isa.h"
#include "suite.h"

/** The usable instruction sets, and then the emulated ones. */
int tested_isa_count(void);
const q8_isa *tested_isa(int index);

/** Adds a test that runs once for each of them, with its index in `_i`. */
#define add_isa_test(tcase, test) tcase_add_loop_test(tcase, test, 0, tested_isa_count())

/** Aligned junk of exactly this size, so that a sanitizer sees overruns, until rig_release(). */
void *rig_alloc(size_t bytes);
void rig_release(void);

/** Uniform over [least, most]. */
int32_t rig_between(int32_t least, int32_t most);

typedef enum { UNIFORM, BELL, SMALL, EXTREME, SPIKY, SPREAD_COUNT } spread;

/** int8 or uint8 codes, spread around the middle of their type. */
void *rig_codes(size_t count, q8_dtype dtype, spread kind);
int8_t *rig_constant(size_t count, int8_t value);
float *rig_floats(size_t count, float least, float most);

q8_packed *rig_pack(const q8_isa *isa, q8_dtype dtype, const void *matrix, size_t n, size_t k);

typedef struct {
    size_t n, k;
    q8_dtype weight_dtype;
    const void *weights;
    q8_gemm_input input; /* all the rows */
    q8_gemm_epilogue epilogue;
    size_t begin, end;
    size_t columns_hint;
} product;

/** Signed codes in, all int32 sums out, and a hint that allows every method. */
product plain_product(size_t m, size_t k, size_t n, const int8_t *input, const int8_t *weights);

/** Fails unless `isa` gives the bytes of a naive 64-bit loop. Returns whether the results fit. */
bool check_product(const q8_isa *isa, const product *test);

#endif
