/* What both the CPU and the operating system support. Only the machine's family is built. */
#pragma once

#include <stdbool.h>

bool q8_cpu_has_avx2(void); /* with FMA; the next three include it */
bool q8_cpu_has_avx_vnni(void);
bool q8_cpu_has_avx512(void); /* F, BW, DQ and VL */
bool q8_cpu_has_avx512_vnni(void);
/** With AVX-512 VNNI. It asks Linux to let this process use the tile registers. */
bool q8_cpu_has_amx(void);

bool q8_cpu_has_neon_dot(void);
bool q8_cpu_has_neon_i8mm(void); /* with dot products */
