/* Prefetching for a tile: its outputs, and its share of the next strip. */
#pragma once

#include "kernels/gemm/kernel.h"
#include "kernels/gemm/unroll.h"

/** Fetches the outputs' cache lines while their tile is computed. GCC would drop a call to it. */
Q8_TEMPLATE void q8_prefetch_outputs(char *out, size_t pitch, size_t rows, size_t row_bytes)
{
    for (size_t row = 0; row < rows; row++)
        for (size_t at = 0; at < row_bytes; at += Q8_ALIGNMENT)
            __builtin_prefetch(out + row * pitch + at, 1);
}

/** How the 512-bit and VNNI kernels take their share of a q8_prefetch: a little with every quad. */
typedef struct {
    const uint8_t *next;
    size_t stride; /* 0 fetches one line again and again, which costs less than a branch */
} q8_quad_prefetch;

/** A block of one tile takes no share: it reads as fast as the weights can come already. */
static inline q8_quad_prefetch q8_quad_prefetch_for(const q8_tile *tile, size_t first,
                                                    size_t panels)
{
    const q8_prefetch next = q8_prefetch_from_panel(tile, first);
    if (next.lines == 0 || next.lines == Q8_SLAB_QUADS)
        return (q8_quad_prefetch){tile->weights, 0};
    return (q8_quad_prefetch){next.from, next.lines * panels * Q8_QUAD_BYTES / Q8_SLAB_QUADS};
}

Q8_TEMPLATE void q8_prefetch_quad(q8_quad_prefetch *ahead, size_t panels)
{
    __builtin_prefetch(ahead->next, 0, 2);
    if (panels > 2) /* then a quad's share may be two lines */
        __builtin_prefetch(ahead->next + Q8_QUAD_BYTES, 0, 2);
    ahead->next += ahead->stride;
}
