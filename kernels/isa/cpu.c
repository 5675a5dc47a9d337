#include "kernels/isa/cpu.h"

#if defined(__x86_64__)

#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The registers that the operating system saves, as bits of XCR0. */
enum { YMM_STATE = 0x06, ZMM_STATE = 0xE6 };

typedef struct {
    unsigned eax, ebx, ecx, edx;
} cpuid_leaf;

/** All zeros if the CPU has no such leaf. */
static cpuid_leaf read_leaf(unsigned leaf, unsigned subleaf)
{
    cpuid_leaf result = {0};
    __get_cpuid_count(leaf, subleaf, &result.eax, &result.ebx, &result.ecx, &result.edx);
    return result;
}

static bool has_all(unsigned bits, unsigned wanted)
{
    return (bits & wanted) == wanted;
}

/** Faults unless the CPU reports OSXSAVE. */
static unsigned saved_state(void)
{
    unsigned low;
    __asm__ volatile("xgetbv" : "=a"(low) : "c"(0) : "edx");
    return low;
}

bool q8_cpu_has_avx2(void)
{
    return has_all(read_leaf(1, 0).ecx, bit_OSXSAVE | bit_AVX | bit_FMA) &&
           has_all(saved_state(), YMM_STATE) && has_all(read_leaf(7, 0).ebx, bit_AVX2);
}

bool q8_cpu_has_avx_vnni(void)
{
    return q8_cpu_has_avx2() && read_leaf(7, 0).eax >= 1 &&
           has_all(read_leaf(7, 1).eax, bit_AVXVNNI);
}

bool q8_cpu_has_avx512(void)
{
    /* GCC 12 emits an instruction of DQ without being asked to. */
    return q8_cpu_has_avx2() && has_all(saved_state(), ZMM_STATE) &&
           has_all(read_leaf(7, 0).ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL);
}

bool q8_cpu_has_avx512_vnni(void)
{
    return q8_cpu_has_avx512() && has_all(read_leaf(7, 0).ecx, bit_AVX512VNNI);
}

bool q8_cpu_has_amx(void)
{
    enum { TILE_AND_INT8 = 3 << 24, REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    return q8_cpu_has_avx512_vnni() && has_all(read_leaf(7, 0).edx, TILE_AND_INT8) &&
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
