/* A guard against a faulty compiler, CPU or emulator, quick enough for every start-up. */
#pragma once

#include "kernels/isa/isa.h"

/** Runs the kernels of both sets on the same data. It fails only when memory runs out. */
q8_status q8_self_check(const q8_isa *isa, const q8_isa *reference, bool *agrees, q8_error *err);
