/*
 * The VNNI kernel, for any vector width. vpdpbusd adds four products of unsigned and signed bytes
 * to a 32-bit sum, exactly. The including file defines the type `vec`, its functions, and ROW_OPS.
 */
#pragma once

#include <string.h>

#include "kernels/gemm/prefetch.h"

enum {
    TILE_ROWS = 6,
    LEAST_TILE_ROWS = 4,
    PANEL_VECTORS = Q8_QUAD_BYTES / sizeof(vec),
    VECTOR_COLUMNS = Q8_PANEL / PANEL_VECTORS,
    MOST_VECTORS = Q8_STRIP_PANELS * PANEL_VECTORS,
};

Q8_TEMPLATE vec load_weights(const uint8_t *quad, size_t panel_bytes, size_t v)
{
    return load(quad + v / PANEL_VECTORS * panel_bytes + v % PANEL_VECTORS * sizeof(vec));
}

Q8_TEMPLATE vec broadcast_quad(const int8_t *codes)
{
    int32_t quad;
    memcpy(&quad, codes, Q8_QUAD);
    return broadcast(quad);
}

Q8_TEMPLATE void multiply_panels(char *out, size_t out_pitch, const q8_tile *tile, size_t first,
                                 size_t panels, size_t rows)
{
    const size_t vectors = panels * PANEL_VECTORS;
    const uint8_t *quad = tile->weights + first * tile->panel_bytes;

    /* The weights are stored as w + 128, which these starts make up for. */
    vec sums[TILE_ROWS][MOST_VECTORS];
    Q8_UNROLLED (r, rows)
        Q8_UNROLLED (v, vectors)
            sums[r][v] = broadcast(-128 * tile->rows.sums[r]);

    q8_quad_prefetch ahead = q8_quad_prefetch_for(tile, first, panels);
    const size_t pitch = tile->rows.pitch;
    const size_t panel_bytes = tile->panel_bytes;
    const int8_t *codes = tile->rows.codes;
    for (const int8_t *end = codes + tile->rows.depth; codes < end; codes += Q8_QUAD) {
        /* Beside the sums, there are registers only for the shorter side of the tile. */
        if (rows < vectors) {
            vec quads[TILE_ROWS];
            Q8_UNROLLED (r, rows)
                quads[r] = broadcast_quad(codes + r * pitch);
            Q8_UNROLLED (v, vectors) {
                const vec weights = load_weights(quad, panel_bytes, v);
                Q8_UNROLLED (r, rows)
                    sums[r][v] = add_products(sums[r][v], weights, quads[r]);
            }
        } else {
            vec weights[MOST_VECTORS];
            Q8_UNROLLED (v, vectors)
                weights[v] = load_weights(quad, panel_bytes, v);
            Q8_UNROLLED (r, rows)
                Q8_UNROLLED (v, vectors)
                    sums[r][v] =
                        add_products(sums[r][v], weights[v], broadcast_quad(codes + r * pitch));
        }
        if (rows >= LEAST_TILE_ROWS - 1) /* a shorter tile is all of its block */
            q8_prefetch_quad(&ahead, panels);
        quad += Q8_QUAD_BYTES;
    }

    out += first * Q8_PANEL * sizeof(int32_t);
    Q8_UNROLLED (r, rows)
        Q8_UNROLLED (v, vectors)
            store(out + r * out_pitch + v * sizeof(vec), sums[r][v]);
}

/* Inlined, all its loops would be there twice. */
__attribute__((noinline)) static void multiply_into(char *out, size_t out_pitch,
                                                    const q8_tile *tile)
{
#define MULTIPLY_PANELS(...) multiply_panels(out, out_pitch, __VA_ARGS__)
    Q8_WITH_1_TO_6(tile->rows.count, Q8_COVER_STRIP, MULTIPLY_PANELS, SUM_REGISTERS / PANEL_VECTORS,
                   tile);
#undef MULTIPLY_PANELS
}

static void multiply(const q8_tile *tile)
{
    multiply_into((char *)tile->sums, sizeof *tile->sums, tile);
}

/* Sums go from the registers to their place. Rescaling them there too would gain nothing. */
static void multiply_and_store(const q8_tile *tile, const q8_tile_output *output)
{
    q8_prefetch_outputs(output->out, output->pitch, tile->rows.count, sizeof(q8_strip_sums));
    if (output->weight_scales) {
        multiply(tile);
        ROW_OPS.store_tile(tile, output);
    } else {
        multiply_into(output->out, output->pitch, tile);
    }
}
