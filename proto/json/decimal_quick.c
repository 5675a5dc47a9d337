#include "proto/json/decimal_quick.h"

#include <math.h>

/*
 * Brackets each number between two doubles, wide enough for every rounding on the way and for the
 * digits left out. If both round to one float, so does the number.
 */
void q8_round_floats(const q8_float_block *block, size_t count, float *out)
{
    uint8_t pairs[8 * Q8_QUICK_BLOCK];
    uint16_t fours[4 * Q8_QUICK_BLOCK];
    int32_t eights[2 * Q8_QUICK_BLOCK] = {0};
    /* Neighbours are loaded as one wider number, which spares vector code from shuffling them. */
    for (size_t i = 0; i < 8 * count; i++) {
        uint16_t two;
        memcpy(&two, &block->decimals[2 * i], sizeof two);
        pairs[i] = (uint8_t)((uint16_t)(two * (1 + (10 << 8))) >> 8);
    }
    for (size_t i = 0; i < 4 * count; i++) {
        uint16_t two;
        memcpy(&two, &pairs[2 * i], sizeof two);
        fours[i] = (uint16_t)((two & UINT8_MAX) * 100 + (two >> 8));
    }
    for (size_t i = 0; i < 2 * count; i++) {
        uint32_t two;
        memcpy(&two, &fours[2 * i], sizeof two);
        eights[i] = (int32_t)((two & UINT16_MAX) * 10000 + (two >> 16));
    }
    for (size_t i = 0; i < count; i++) {
        const int32_t is_cut = block->decimal_count[i] > Q8_QUICK_DECIMALS;
        const double low = block->whole[i] + eights[2 * i] * 1e-8 + eights[2 * i + 1] * 1e-16;
        const double high = low + is_cut * 1e-16;
        const float inner = (float)(low * block->factor[i] * (1 - 0x1p-49));
        const float outer = (float)(high * block->factor[i] * (1 + 0x1p-49));
        out[i] = inner == outer ? inner : NAN;
    }
}
