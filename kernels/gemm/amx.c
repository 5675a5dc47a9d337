/*
 * AMX. tdpbsud multiplies 16 rows of 64 signed codes by 16 quads of a panel, which lie in memory
 * just as it wants them. Registers 0 to 3 hold sums, 4 and 5 codes, and 6 and 7 weights; the
 * intrinsics take only literal numbers.
 */
#include <immintrin.h>
#include <string.h>

#include "kernels/gemm/prefetch.h"
#include "kernels/gemm/real_value.h"

enum {
    REGISTERS = 8,
    FIRST_WEIGHT_REGISTER = 6,
    REGISTER_ROWS = 16,
    REGISTER_DEPTH = Q8_LONG_SLAB,
    REGISTER_BYTES = REGISTER_DEPTH * Q8_PANEL,
    PANEL_ROW_BYTES = Q8_PANEL * sizeof(int32_t), /* of sums or outputs */
};

/* A short block gets short registers, so that no load reaches past its rows. */
static void begin(size_t block_rows)
{
    struct {
        uint8_t palette, start_row, reserved[14];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } config = {.palette = 1};
    const size_t rows = q8_min(q8_max(block_rows, 1), REGISTER_ROWS);
    for (size_t i = 0; i < REGISTERS; i++) {
        config.row_bytes[i] = REGISTER_DEPTH;
        config.rows[i] = i < FIRST_WEIGHT_REGISTER ? rows : REGISTER_ROWS;
    }
    __asm__ volatile("" : : "r"(&config) : "memory"); /* GCC 12 thinks only 8 bytes are read */
    _tile_loadconfig(&config);
}

static void end(void)
{
    _tile_release();
}

/* ---- A row's notes are what its sums start from, which makes up for the stored w + 128 ---- */

static size_t note_bytes(size_t depth)
{
    (void)depth;
    return PANEL_ROW_BYTES;
}

static int32_t *starts_of(const q8_rows *rows, size_t row)
{
    return (int32_t *)(rows->codes + row * rows->pitch + q8_padded_depth(rows->depth));
}

static void encode(const q8_rows *rows, const void *summary, size_t columns)
{
    (void)summary, (void)columns;
    for (size_t row = 0; row < rows->count; row++)
        for (size_t i = 0; i < Q8_PANEL; i++)
            starts_of(rows, row)[i] = -128 * rows->sums[row];
}

/* ---- Products ---- */

/** Where the sums of a tile's first row and column go. */
typedef struct {
    char *at;
    size_t pitch;
} target;

static target own_sums(const q8_tile *tile)
{
    return (target){(char *)tile->sums, sizeof(q8_strip_sums)};
}

/** Up to 16 rows by all the panels. It waits for the weights, and prefetching only slows them. */
static void multiply_short(const q8_tile *tile, target sums)
{
    const size_t pitch = tile->rows.pitch;
    const size_t panel_bytes = tile->panel_bytes;
    const uint8_t *weights = tile->weights;
    _tile_loadd(0, starts_of(&tile->rows, 0), pitch);
    _tile_loadd(1, starts_of(&tile->rows, 0), pitch);
    _tile_loadd(2, starts_of(&tile->rows, 0), pitch);
    _tile_loadd(3, starts_of(&tile->rows, 0), pitch);
    for (size_t k = 0; k < tile->rows.depth; k += REGISTER_DEPTH, weights += REGISTER_BYTES) {
        _tile_loadd(4, tile->rows.codes + k, pitch);
        _tile_stream_loadd(6, weights, Q8_QUAD_BYTES);
        _tile_dpbsud(0, 4, 6);
        if (tile->panels == 1)
            continue;
        _tile_stream_loadd(7, weights + panel_bytes, Q8_QUAD_BYTES);
        _tile_dpbsud(1, 4, 7);
        if (tile->panels == 2)
            continue;
        _tile_stream_loadd(6, weights + 2 * panel_bytes, Q8_QUAD_BYTES);
        _tile_dpbsud(2, 4, 6);
        if (tile->panels == 3)
            continue;
        _tile_stream_loadd(7, weights + 3 * panel_bytes, Q8_QUAD_BYTES);
        _tile_dpbsud(3, 4, 7);
    }
    _tile_stored(0, sums.at, sums.pitch);
    _tile_stored(1, sums.at + PANEL_ROW_BYTES, sums.pitch);
    _tile_stored(2, sums.at + 2 * PANEL_ROW_BYTES, sums.pitch);
    _tile_stored(3, sums.at + 3 * PANEL_ROW_BYTES, sums.pitch);
}

Q8_TEMPLATE void prefetch_lines(const void *from, size_t lines)
{
    for (size_t i = 0; i < lines; i++)
        __builtin_prefetch((const char *)from + i * Q8_ALIGNMENT, 0, 2);
}

/**
 * 17 to 32 rows by one or two panels. The lower registers take the last 16 rows, so some rows may
 * be computed twice. On the way it fetches the cache lines of `output`, unless that is NULL.
 */
Q8_TEMPLATE void multiply_tall(const q8_tile *tile, size_t first, size_t panels, target sums,
                               const q8_tile_output *output)
{
    const q8_rows *rows = &tile->rows;
    const size_t pitch = rows->pitch;
    const size_t lower = rows->count - REGISTER_ROWS;
    const uint8_t *weights = tile->weights + first * tile->panel_bytes;
    q8_quad_prefetch ahead = q8_quad_prefetch_for(tile, first, panels);
    const size_t ahead_lines = ahead.stride * (REGISTER_DEPTH / Q8_QUAD) / Q8_ALIGNMENT;
    /* More than 8 requests a round hold up the loads. The processor fetches the lines between. */
    const size_t ahead_spacing = q8_ceil_div(ahead_lines, 8);
    const size_t rows_per_round = q8_ceil_div(rows->count * REGISTER_DEPTH, rows->depth + 1);
    size_t fetched_rows = output ? 0 : rows->count;

    _tile_loadd(0, starts_of(rows, 0), pitch);
    _tile_loadd(2, starts_of(rows, lower), pitch);
    if (panels == 2) {
        _tile_loadd(1, starts_of(rows, 0), pitch);
        _tile_loadd(3, starts_of(rows, lower), pitch);
    }
    for (size_t k = 0; k < rows->depth; k += REGISTER_DEPTH, weights += REGISTER_BYTES) {
        for (size_t i = 0; i < rows_per_round && fetched_rows < rows->count; i++, fetched_rows++)
            prefetch_lines(output->out + fetched_rows * output->pitch + first * PANEL_ROW_BYTES,
                           panels);
        /* Streaming loads leave the first-level cache to the codes, which are used twice. */
        _tile_loadd(4, rows->codes + k, pitch);
        _tile_stream_loadd(6, weights, Q8_QUAD_BYTES);
        _tile_dpbsud(0, 4, 6);
        if (panels == 2) {
            _tile_stream_loadd(7, weights + tile->panel_bytes, Q8_QUAD_BYTES);
            _tile_dpbsud(1, 4, 7);
        }
        _tile_loadd(5, rows->codes + lower * pitch + k, pitch);
        _tile_dpbsud(2, 5, 6);
        if (panels == 2)
            _tile_dpbsud(3, 5, 7);
        for (size_t line = 0; line < ahead_lines; line += ahead_spacing)
            __builtin_prefetch(ahead.next + line * Q8_ALIGNMENT, 0, 2);
        ahead.next += ahead_lines * Q8_ALIGNMENT;
    }
    char *upper_sums = sums.at + first * PANEL_ROW_BYTES;
    char *lower_sums = upper_sums + lower * sums.pitch;
    _tile_stored(0, upper_sums, sums.pitch);
    _tile_stored(2, lower_sums, sums.pitch);
    if (panels == 2) {
        _tile_stored(1, upper_sums + PANEL_ROW_BYTES, sums.pitch);
        _tile_stored(3, lower_sums + PANEL_ROW_BYTES, sums.pitch);
    }
}

static void multiply(const q8_tile *tile)
{
    if (tile->rows.count <= REGISTER_ROWS) {
        multiply_short(tile, own_sums(tile));
        return;
    }
    size_t panel = 0;
    for (; panel + 2 <= tile->panels; panel += 2)
        multiply_tall(tile, panel, 2, own_sums(tile), NULL);
    if (panel < tile->panels)
        multiply_tall(tile, panel, 1, own_sums(tile), NULL);
}

/**
 * The copies let the compiler keep the scales and biases in registers for all the rows. A short
 * tile asks meanwhile for the first lines of the next strip's two panels on this side.
 */
static void rescale_half(const q8_tile *tile, size_t column, const q8_tile_output *output)
{
    enum { HALF = Q8_STRIP / 2 };
    float scales[HALF];
    float bias[HALF];
    memcpy(scales, output->weight_scales + column, sizeof scales);
    memcpy(bias, output->bias + column, sizeof bias);
    const float cutoff = output->rectifies ? 0 : NAN; /* no value compares with NaN */
    const uint8_t *ahead = tile->next.from + column / Q8_PANEL * tile->panel_bytes;
    for (size_t r = 0; r < tile->rows.count; r++) {
        if (tile->rows.count <= REGISTER_ROWS)
            prefetch_lines(ahead + r % 2 * tile->panel_bytes + r / 2 * Q8_ALIGNMENT, 1);
        const int32_t *restrict sums = tile->sums[r] + column;
        float *restrict out = (float *)(output->out + r * output->pitch) + column;
        const float row_scale = output->row_scales[r];
        for (size_t i = 0; i < HALF; i++) {
            const float value = q8_real_value((float)sums[i], row_scale, scales[i], bias[i]);
            out[i] = value <= cutoff ? 0 : value;
        }
    }
}

/* The first half's stores drain while the second half is multiplied. */
static void multiply_and_store(const q8_tile *tile, const q8_tile_output *output)
{
    const bool rescales = output->weight_scales != NULL;
    const bool is_short = tile->rows.count <= REGISTER_ROWS;
    const target sums = rescales ? own_sums(tile) : (target){output->out, output->pitch};
    if (is_short)
        multiply_short(tile, sums);
    for (size_t panel = 0; panel < Q8_STRIP_PANELS; panel += 2) {
        if (!is_short)
            multiply_tall(tile, panel, 2, sums, output);
        if (rescales)
            rescale_half(tile, panel * Q8_PANEL, output);
    }
}

const q8_gemm_kernel q8_gemm_amx = {
    .tile_rows = 2 * REGISTER_ROWS,
    .least_tile_rows = REGISTER_ROWS, /* or the registers would reach past a tile */
    .weight_flip = 0x80,
    .reads_long_slabs = true,
    .multiply = multiply,
    .multiply_and_store = multiply_and_store,
    .row_ops = &q8_row_ops_avx512,
    .tuning = {.block_codes = 512 << 10,
               .fewest_rows = 32,
               .multiply_adds_per_ns = 1000,
               .weights_per_ns = 22},
    .begin = begin,
    .end = end,
    .note_bytes = note_bytes,
    .encode = encode,
};
