/* The table of instruction sets. Each gives the scalar reference's bytes. */
#pragma once

#include "kernels/gemm/instruction_set.h"

/** The usable sets from index 0, which is scalar, to the best; NULL after that. */
const q8_isa *q8_isa_usable(int index);

/**
 * Chooses the usable set called `name`, or the best if `name` is NULL, and checks it against the
 * reference. If that check fails, the next lower set that passes is chosen and `*failed` is the
 * one first wanted; otherwise `*failed` is NULL. The failure lists the usable names.
 */
q8_status q8_isa_choose(const char *name, const q8_isa **chosen, const q8_isa **failed,
                        q8_error *err);

/**
 * The same among the sets of `table`, which starts with the reference and ends with a NULL name.
 */
q8_status q8_isa_choose_from(const q8_isa *table, const char *name, const q8_isa **chosen,
                             const q8_isa **failed, q8_error *err);
