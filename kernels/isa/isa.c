#include "kernels/isa/isa.h"

#include "kernels/gemm/kernel.h"
#include "kernels/isa/cpu.h"
#include "kernels/isa/self_check.h"
#include "kernels/vector/vector.h"

enum { MAX_ISAS = 8 };

static bool always(void)
{
    return true;
}

/* From the reference to the best. */
static const q8_isa isas[] = {
    {"scalar", always, &q8_gemm_scalar, &q8_vector_scalar},
#if defined(__x86_64__)
    {"avx2", q8_cpu_has_avx2, &q8_gemm_avx2, &q8_vector_avx2},
    {"avx512", q8_cpu_has_avx512, &q8_gemm_avx512, &q8_vector_avx512},
    {"avx_vnni", q8_cpu_has_avx_vnni, &q8_gemm_avx_vnni, &q8_vector_avx2},
    {"avx512_vnni", q8_cpu_has_avx512_vnni, &q8_gemm_avx512_vnni, &q8_vector_avx512},
    {"amx", q8_cpu_has_amx, &q8_gemm_amx, &q8_vector_avx512},
#elif defined(__aarch64__)
    {"neon", always, &q8_gemm_neon, &q8_vector_neon},
    {"neon_dot", q8_cpu_has_neon_dot, &q8_gemm_neon_dot, &q8_vector_neon},
    {"neon_i8mm", q8_cpu_has_neon_i8mm, &q8_gemm_neon_i8mm, &q8_vector_neon},
#endif
    {0},
};

static const q8_isa *usable_in(const q8_isa *table, int index)
{
    for (const q8_isa *isa = table; isa->name; isa++)
        if (isa->is_usable() && index-- == 0)
            return isa;
    return NULL;
}

const q8_isa *q8_isa_usable(int index)
{
    return usable_in(isas, index);
}

/** Finds the position among the usable sets of the one called `name`, or of the best. */
static q8_status find(const q8_isa *table, const char *name, int *index, q8_error *err)
{
    q8_word words[MAX_ISAS + 1] = {{0}};
    const q8_isa *isa;
    for (int i = 0; i < MAX_ISAS && (isa = usable_in(table, i)); i++) {
        words[i] = (q8_word){isa->name, i};
        *index = i;
    }
    if (name && q8_word_parse(words, name, index, err) != Q8_OK)
        return q8_fail_in(err, "not an instruction set that this CPU can run");
    return Q8_OK;
}

q8_status q8_isa_choose_from(const q8_isa *table, const char *name, const q8_isa **chosen,
                             const q8_isa **failed, q8_error *err)
{
    int wanted = 0;
    Q8_TRY(find(table, name, &wanted, err));
    int index = wanted;
    for (; index > 0; index--) {
        bool agrees = false;
        Q8_TRY(q8_self_check(usable_in(table, index), &table[0], &agrees, err));
        if (agrees)
            break;
    }
    *chosen = usable_in(table, index);
    *failed = index == wanted ? NULL : usable_in(table, wanted);
    return Q8_OK;
}

q8_status q8_isa_choose(const char *name, const q8_isa **chosen, const q8_isa **failed,
                        q8_error *err)
{
    return q8_isa_choose_from(isas, name, chosen, failed, err);
}
