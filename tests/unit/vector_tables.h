/* The tables of elementwise kernels that the vector suites run. */
#ifndef Q8_TESTS_VECTOR_TABLES_H
#define Q8_TESTS_VECTOR_TABLES_H

#include "kernels/isa/isa.h"
#include "kernels/vector/vector.h"

enum { MAX_TABLES = 8 };

typedef struct {
    const char *name;
    const q8_vector_kernels *kernels;
} vector_table;

/** kernels/vector/avx512.c, compiled against simde/immintrin.h. */
extern const q8_vector_kernels q8_vector_simde_avx512;

/** Lists each table that this CPU can run, the reference first, and returns their number. */
static inline int find_tables(vector_table tables[MAX_TABLES])
{
    int count = 0;
    const q8_isa *isa;
    for (int i = 0; (isa = q8_isa_usable(i)); i++) {
        int known = 0;
        while (known < count && tables[known].kernels != isa->vector)
            known++;
        if (known == count)
            tables[count++] = (vector_table){isa->name, isa->vector};
    }
    tables[count++] = (vector_table){"avx512 through SIMDe", &q8_vector_simde_avx512};
    return count;
}

#endif
