/*
 * The VNNI kernel, for any vector width. vpdpbusd adds four products of unsigned and signed bytes
 * to a 32-bit sum, exactly. The including file defines the type `vec` and its functions.
 */
#ifndef Q8_GEMM_VNNI_H
#define Q8_GEMM_VNNI_H

#include <string.h>

#include "kernels/gemm/kernel.h"
#include "kernels/gemm/unroll.h"

enum {
    TILE_ROWS = 6,
    PANEL_VECTORS = Q8_QUAD_BYTES / sizeof(vec),
    VECTOR_COLUMNS = Q8_PANEL / PANEL_VECTORS,
    MOST_VECTORS = Q8_STRIP_PANELS * PANEL_VECTORS,
};

Q8_TEMPLATE void multiply_panels(const q8_tile *tile, size_t first, size_t panels, size_t rows)
{
    const size_t vectors = panels * PANEL_VECTORS;
    const uint8_t *quad = tile->weights + first * tile->panel_bytes;

    /* The weights are stored as w + 128, which these starts make up for. */
    vec sums[TILE_ROWS][MOST_VECTORS];
    Q8_UNROLLED (r, rows)
        Q8_UNROLLED (v, vectors)
            sums[r][v] = broadcast(-128 * tile->rows.sums[r]);

    for (size_t k = 0; k < tile->rows.depth; k += Q8_QUAD, quad += Q8_QUAD_BYTES) {
        vec weights[MOST_VECTORS];
        Q8_UNROLLED (v, vectors)
            weights[v] = load(quad + v / PANEL_VECTORS * tile->panel_bytes +
                              v % PANEL_VECTORS * sizeof(vec));
        Q8_UNROLLED (r, rows) {
            int32_t codes;
            memcpy(&codes, tile->rows.codes + r * tile->rows.pitch + k, Q8_QUAD);
            Q8_UNROLLED (v, vectors)
                sums[r][v] = add_products(sums[r][v], weights[v], broadcast(codes));
        }
    }

    Q8_UNROLLED (r, rows)
        Q8_UNROLLED (v, vectors)
            store(&tile->sums[r][first * Q8_PANEL + v * VECTOR_COLUMNS], sums[r][v]);
}

static void multiply(const q8_tile *tile)
{
    Q8_WITH_1_TO_6(tile->rows.count, Q8_COVER_STRIP, multiply_panels, SUM_REGISTERS / PANEL_VECTORS,
                   tile);
}

#define Q8_VNNI_KERNEL                                                     \
    {                                                                      \
        .tile_rows = TILE_ROWS, .weight_flip = 0x80, .multiply = multiply, \
        .row_ops = &q8_row_ops_avx2                                        \
    }

#endif
