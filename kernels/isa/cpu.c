#include "kernels/isa/cpu.h"

#if defined(__x86_64__)

#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The builtin also asks whether the operating system saves the registers. */
#define HAS(feature) __builtin_cpu_supports(feature)

/* Clang 14's builtin knows neither AVX-VNNI nor AMX, so those are read from leaf 7. */
enum { EAX, EBX, ECX, EDX, AVX_VNNI = 1 << 4, AMX_TILE_AND_INT8 = 3 << 24 };

static bool leaf_7_has(unsigned subleaf, int word, unsigned bits)
{
    unsigned words[4] = {0};
    __get_cpuid_count(7, subleaf, &words[EAX], &words[EBX], &words[ECX], &words[EDX]);
    return (words[word] & bits) == bits;
}

bool q8_cpu_has_avx2(void)
{
    __builtin_cpu_init(); /* libq8 may be called from a constructor */
    return HAS("avx2") && HAS("fma");
}

bool q8_cpu_has_avx_vnni(void)
{
    return q8_cpu_has_avx2() && leaf_7_has(1, EAX, AVX_VNNI);
}

bool q8_cpu_has_avx512(void)
{
    /* GCC 12 emits an instruction of DQ without being asked to. */
    return q8_cpu_has_avx2() && HAS("avx512bw") && HAS("avx512dq") && HAS("avx512vl");
}

bool q8_cpu_has_avx512_vnni(void)
{
    return q8_cpu_has_avx512() && HAS("avx512vnni");
}

bool q8_cpu_has_amx(void)
{
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    return q8_cpu_has_avx512_vnni() && leaf_7_has(0, EDX, AMX_TILE_AND_INT8) &&
           syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}

#elif defined(__aarch64__)

#include <sys/auxv.h>

bool q8_cpu_has_neon_dot(void)
{
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
}

bool q8_cpu_has_neon_i8mm(void)
{
    return q8_cpu_has_neon_dot() && getauxval(AT_HWCAP2) & HWCAP2_I8MM;
}

#endif
