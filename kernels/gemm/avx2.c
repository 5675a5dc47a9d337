/* The AVX2 kernel's table, and its choice of method. Any choice gives the same result. */
#include "kernels/gemm/avx2.h"

#include "kernels/gemm/row_ops.h"

/* Cycles on Zen 3 for one quad of a row and one panel. */
static const float flip_cycles = 2.35F, spill_cycles = 2.8F;
static const float deep_cycles[Q8_LEVELS] = {1.60F, 1.48F, 1.40F};
/* Cycles that a row pays once: to prove a quad, and to take a spill out. */
static const float proof_cycles = 1.0F, removal_cycles = 70.0F;

enum { ROWS_PER_SAMPLE = 8, MAX_SAMPLES = 8 };

static float estimate_cycles(const q8_rows *rows, const void *summary, float panels, int level)
{
    const size_t samples = q8_min(1 + rows->count / ROWS_PER_SAMPLE, MAX_SAMPLES);
    size_t unsafe = 0;
    for (size_t i = 0; i < samples; i++)
        unsafe +=
            q8_deep_count_unsafe(rows, (2 * i + 1) * rows->count / (2 * samples), summary, level);

    /* A chunk stays unsafe after a spill about as often as it was at first. */
    const size_t safe = samples * q8_chunk_count(rows->depth, level) - unsafe;
    const float spills_per_chunk = (float)unsafe / ((float)safe + 0.01F);
    const float spills_per_quad = spills_per_chunk / (float)(Q8_SLAB_QUADS << level);
    return deep_cycles[level] + proof_cycles / panels +
           spills_per_quad * (spill_cycles + removal_cycles / panels);
}

/** Goes deeper for as long as a sample of the rows says that it pays. */
static int choose_level(const q8_rows *rows, const void *summary, size_t columns)
{
    const float panels = (float)q8_ceil_div(q8_max(columns, 1), Q8_PANEL);
    float best = flip_cycles;
    for (int level = 0; level < Q8_LEVELS; level++) {
        const float cycles = estimate_cycles(rows, summary, panels, level);
        if (cycles >= best)
            return level - 1;
        best = cycles;
    }
    return Q8_LEVELS - 1;
}

static void encode(const q8_rows *rows, const void *summary, size_t columns)
{
    /* One row is bound by reading the weights, so proofs would gain it nothing. */
    const int chosen = summary && rows->count > 1 ? choose_level(rows, summary, columns) : Q8_FLIP;
    for (size_t first = 0; first < rows->count; first += Q8_AVX2_TILE_ROWS) {
        const q8_rows tile = q8_rows_slice(rows, first, Q8_AVX2_TILE_ROWS);
        int level = chosen;
        while (level != Q8_FLIP && !q8_deep_encode(&tile, summary, level))
            level--;
        if (level == Q8_FLIP)
            q8_flip_encode(&tile);
    }
}

static void multiply(const q8_tile *tile)
{
    if (q8_notes_of(&tile->rows, 0)->level == Q8_FLIP)
        q8_flip_multiply(tile);
    else
        q8_deep_multiply(tile);
}

static int32_t sum_codes(const int8_t *codes, size_t n)
{
    __m256i sums = _mm256_setzero_si256();
    for (size_t i = 0; i < n; i += sizeof sums)
        sums +=
            _mm256_sad_epu8(load(codes + i) ^ _mm256_set1_epi8(INT8_MIN), _mm256_setzero_si256());
    return (int32_t)(sums[0] + sums[1] + sums[2] + sums[3]) - 128 * (int32_t)n;
}

const q8_row_ops q8_row_ops_avx2 = {sum_codes, offset_sums, rescale_sums, store_tile};

static size_t note_bytes(size_t depth)
{
    return sizeof(q8_row_notes) + q8_padded_depth(depth);
}

const q8_gemm_kernel q8_gemm_avx2 = {
    .tile_rows = Q8_AVX2_TILE_ROWS,
    .weight_flip = 0x80,
    .multiply = multiply,
    .row_ops = &q8_row_ops_avx2,
    .tuning = {.block_codes = 256 << 10,
               .fewest_rows = 12,
               .multiply_adds_per_ns = 100,
               .weights_per_ns = 25},
    .summary = &q8_avx2_summary,
    .note_bytes = note_bytes,
    .encode = encode,
};
