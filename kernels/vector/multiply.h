/*
 * The float32 product of every SIMD table. Lanes are columns, so each sum stays one chain whatever
 * the tile. A tile's sums fill the registers: 24 of 32, or 12 of AVX2's 16.
 */
#pragma once

#include "kernels/vector/lanes.h"

enum {
    TILE_ROWS = 6,
    PANEL_VECTORS = Q8_FLOAT_PANEL / LANES,
    SUM_VECTORS = LANES == 8 ? 12 : 24,
    MOST_PANELS = 4,
    /* Tiles of full height go over this many panels, which stay cached for all the rows. */
    STRIP_PANELS = SUM_VECTORS / TILE_ROWS / PANEL_VECTORS,
};

typedef struct {
    const q8_float_product *product;
    size_t row, column;
    size_t width;       /* of its panels: Q8_FLOAT_PANEL, or less for the last one alone */
    const float *ahead; /* one line from here is prefetched for each k */
} float_tile;

/* Lanes past a narrow panel's width compute junk, which is not stored. */
INLINE void multiply_tile(const float_tile *tile, size_t rows, size_t panels)
{
    const q8_float_product *product = tile->product;
    const size_t depth = product->depth;
    const size_t width = panels == 1 ? tile->width : Q8_FLOAT_PANEL;
    const size_t vectors = panels * PANEL_VECTORS;
    const float *input = product->input + tile->row * depth;
    const float *weights = product->panels + tile->column * depth;
    const size_t stride = product->out_stride;
    float *out = product->out + tile->row * stride + tile->column;
    EACH (row, rows)
        EACH (panel, panels)
            __builtin_prefetch(out + row * stride + panel * Q8_FLOAT_PANEL, 1);
    floats sums[SUM_VECTORS];
    EACH (i, rows * vectors)
        sums[i] = splat(0);
    for (size_t k = 0; k < depth; k++) {
        floats w[MOST_PANELS * PANEL_VECTORS] = {0};
        EACH (v, vectors)
            w[v] =
                load(weights + (v / PANEL_VECTORS * depth + k) * width + v % PANEL_VECTORS * LANES);
        __builtin_prefetch(tile->ahead + k * Q8_FLOAT_PANEL, 0, 2);
        EACH (row, rows) {
            const floats x = splat(input[row * depth + k]);
            EACH (v, vectors)
                sums[row * vectors + v] = fused(x, w[v], sums[row * vectors + v]);
            __asm__ volatile(""); /* or GCC hoists the broadcasts, and runs out of registers */
        }
    }
    const float scale = product->scale;
    EACH (v, vectors) {
        const size_t at = v * LANES;
        if (at >= panels * width)
            break;
        const size_t count = panels * width - at;
        const floats bias =
            product->bias ? load_some(product->bias + tile->column + at, count, 0) : splat(-0.0F);
        EACH (row, rows)
            store_some(out + row * stride + at, count,
                       canonical(sums[row * vectors + v] * scale + bias));
    }
}

/* Low tiles are wide, so that they still have chains enough to hide an fma's latency. */
INLINE size_t widest_tile(size_t rows)
{
    return rows * 4 * PANEL_VECTORS <= SUM_VECTORS   ? 4
           : rows * 2 * PANEL_VECTORS <= SUM_VECTORS ? 2
                                                     : 1;
}

INLINE void multiply_rows(float_tile tile, size_t rows, size_t panels)
{
    const size_t widest = widest_tile(rows);
    for (size_t done; panels; panels -= done, tile.column += done * Q8_FLOAT_PANEL) {
        done = panels >= widest ? widest : 1;
        if (done == widest)
            multiply_tile(&tile, rows, widest);
        else
            multiply_tile(&tile, rows, 1);
    }
}

#define MULTIPLY_ROWS(rows)                                            \
    static void multiply_##rows##_rows(float_tile tile, size_t panels) \
    {                                                                  \
        multiply_rows(tile, rows, panels);                             \
    }

MULTIPLY_ROWS(1)
MULTIPLY_ROWS(2)
MULTIPLY_ROWS(3)
MULTIPLY_ROWS(4)
MULTIPLY_ROWS(5)
MULTIPLY_ROWS(6)

static void multiply_floats(const q8_float_product *product)
{
    static void (*const by_rows[TILE_ROWS])(float_tile, size_t) = {
        multiply_1_rows, multiply_2_rows, multiply_3_rows,
        multiply_4_rows, multiply_5_rows, multiply_6_rows};
    const size_t tiles = q8_ceil_div(product->rows, TILE_ROWS);
    const size_t strip_panels = tiles > 1 ? STRIP_PANELS : MOST_PANELS;
    const size_t panel_floats = product->depth * Q8_FLOAT_PANEL;
    for (size_t column = 0, panels; column < product->columns; column += panels * Q8_FLOAT_PANEL) {
        const size_t left = product->columns - column;
        panels = q8_max(1, q8_min(strip_panels, left / Q8_FLOAT_PANEL));
        const float *strip = product->panels + column * product->depth;
        float_tile tile = {product, 0, column, q8_min(left, Q8_FLOAT_PANEL), strip};
        for (size_t i = 0, rows; i < tiles; i++, tile.row += rows) {
            rows = q8_ceil_div(product->rows - tile.row, tiles - i);
            /* The last tiles each fetch a panel of the next strip. */
            if (tiles - i <= panels && tiles > 1)
                tile.ahead = strip + (panels + tiles - 1 - i) * panel_floats;
            by_rows[rows - 1](tile, panels);
        }
    }
}
