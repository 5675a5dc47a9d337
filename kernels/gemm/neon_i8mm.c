/*
 * NEON with smmla, which multiplies 2 rows by 2 columns over 8 k: tiles of 8 rows by 8 columns, or
 * of fewer rows by 16. A shuffle takes a multiply's place in the CPU, so both operands are stored
 * as smmla wants them: the weights in pairs of quads, and the rows interleaved in pairs.
 */
#include "kernels/gemm/neon.h"

enum {
    ROW_PAIRS = 4,
    HALF_SLAB = Q8_SLAB / 2,
    MOST_COLUMN_PAIRS = Q8_PANEL / 2,
};

/** Room for an odd last row to be read half a slab past its padding. */
static size_t note_bytes(size_t depth)
{
    (void)depth;
    return Q8_ALIGNMENT;
}

/**
 * Of each slab of a pair of rows, the upper row gets both first halves, and the lower row both
 * second halves. An odd last row stays as it is.
 */
static void encode(const q8_rows *rows, const void *summary, size_t columns)
{
    (void)summary;
    (void)columns;
    const size_t depth = rows->depth;
    for (size_t row = 0; row + 1 < rows->count; row += 2) {
        int8_t *upper = rows->codes + row * rows->pitch;
        int8_t *lower = upper + rows->pitch;
        for (size_t k = 0; k < depth; k += Q8_SLAB) {
            const int8x16_t above = vld1q_s8(upper + k);
            const int8x16_t below = vld1q_s8(lower + k);
            vst1q_s8(upper + k, vcombine_s8(vget_low_s8(above), vget_low_s8(below)));
            vst1q_s8(lower + k, vcombine_s8(vget_high_s8(above), vget_high_s8(below)));
        }
    }
}

Q8_TEMPLATE int32x4_t add_products(int32x4_t sums, int8x16_t codes, int8x16_t weights)
{
    sums = vmmlaq_s32(sums, codes, weights);
    keep_in_place(sums, weights, codes);
    return sums;
}

Q8_TEMPLATE void multiply_columns(const q8_tile *tile, size_t first, size_t column_pairs,
                                  size_t row_pairs)
{
    const int8_t *slab = (const int8_t *)tile->weights + first / Q8_PANEL * tile->panel_bytes +
                         first % Q8_PANEL * HALF_SLAB;
    int32x4_t sums[ROW_PAIRS][MOST_COLUMN_PAIRS];
    Q8_UNROLLED (r, row_pairs)
        Q8_UNROLLED (c, column_pairs)
            sums[r][c] = vdupq_n_s32(0);

    /* From first halves to second ones. An odd last row is in effect paired with the codes that
     * follow each of its halves, whose sums land in an unused row. */
    const size_t pitch = tile->rows.pitch;
    const size_t last_gap = tile->rows.count % 2 ? HALF_SLAB : pitch;
    for (size_t k = 0; k < tile->rows.depth; k += Q8_SLAB, slab += Q8_SLAB_BYTES)
        Q8_UNROLLED (half, 2) {
            int8x16_t codes[ROW_PAIRS];
            Q8_UNROLLED (r, row_pairs) {
                const size_t gap = r == row_pairs - 1 ? last_gap : pitch;
                codes[r] = vld1q_s8(tile->rows.codes + 2 * r * pitch + half * gap + k);
            }
            Q8_UNROLLED (c, column_pairs) {
                const int8x16_t weights = vld1q_s8(slab + half * HALF_SLAB * Q8_PANEL + c * 16);
                Q8_UNROLLED (r, row_pairs)
                    sums[r][c] = add_products(sums[r][c], codes[r], weights);
            }
        }

    q8_strip_sums *out = tile->sums;
    Q8_UNROLLED (r, row_pairs)
        Q8_UNROLLED (two, column_pairs / 2) {
            const int32x4_t left = sums[r][2 * two];
            const int32x4_t right = sums[r][2 * two + 1];
            vst1q_s32(&out[2 * r][first + 4 * two],
                      vcombine_s32(vget_low_s32(left), vget_low_s32(right)));
            vst1q_s32(&out[2 * r + 1][first + 4 * two],
                      vcombine_s32(vget_high_s32(left), vget_high_s32(right)));
        }
}

Q8_TEMPLATE void multiply_pairs(const q8_tile *tile, size_t row_pairs)
{
    const size_t column_pairs = row_pairs < ROW_PAIRS ? MOST_COLUMN_PAIRS : MOST_COLUMN_PAIRS / 2;
    for (size_t first = 0; first < tile->panels * Q8_PANEL; first += 2 * column_pairs)
        multiply_columns(tile, first, column_pairs, row_pairs);
}

static void multiply(const q8_tile *tile)
{
    Q8_WITH_1_TO_4((tile->rows.count + 1) / 2, multiply_pairs, tile);
}

const q8_gemm_kernel q8_gemm_neon_i8mm = {
    .tile_rows = 2 * ROW_PAIRS,
    .pairs_quads = true,
    .multiply = multiply,
    .row_ops = &q8_row_ops_baseline,
    .tuning = {.block_codes = 256 << 10,
               .fewest_rows = 16,
               .multiply_adds_per_ns = 128,
               .weights_per_ns = 20},
    .note_bytes = note_bytes,
    .encode = encode,
};
