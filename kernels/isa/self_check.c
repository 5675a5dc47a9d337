#include "kernels/isa/self_check.h"

#include <string.h>

#include "kernels/base/memory.h"
#include "kernels/gemm/gemm.h"

/* Small, but with full and partial tiles, panels and vectors. */
enum { ROWS = 40, COLUMNS = 83, DEPTH = 150, LENGTH = 91 };

/* These give avx512 tiles of every height, and amx both kinds. Those without a zero point are
 * stored whole. */
static const struct {
    size_t first, rows;
    int32_t weight_zero_point;
} blocks[] = {{0, 13, 0}, {13, 5, 3}, {18, 2, 0}, {20, 1, 3}, {21, 19, 0}};

/* Codes over the whole range, and smaller ones, which take other paths through some kernels. */
static const int input_divisors[] = {1, 4, 32};

enum { FLOAT_ROWS = 11, FLOAT_DEPTH = 9 };
enum { REDUCED_ROWS = 11, REDUCED_COLUMNS = 19 };
enum { QUERIES = 19, KEYS = 11, HEAD_WIDTH = 37 };

typedef struct {
    int8_t weights[COLUMNS * DEPTH], inputs[Q8_LENGTH(input_divisors)][ROWS * DEPTH];
    float values[LENGTH], scales[LENGTH];
    float floats[COLUMNS * DEPTH];
    int32_t zero_points[LENGTH];
} samples;

typedef struct {
    float products[Q8_LENGTH(input_divisors)][ROWS * COLUMNS];
    double totals[2][Q8_ROW_GROUP], squares[2][Q8_ROW_GROUP];
    float max_abs, lo, hi, normalized[2][LENGTH], standardized[LENGTH];
    float dequantized[2][LENGTH], added[LENGTH], activated[Q8_ACTIVATIONS][LENGTH], softmax[LENGTH];
    float rotated[DEPTH], rotated_peak, float_products[FLOAT_ROWS * COLUMNS];
    float pooled[2][LENGTH], normalized_sum[DEPTH], attended[QUERIES * HEAD_WIDTH];
    float evaluated[Q8_FUNCTIONS][LENGTH], combined[Q8_COMBINATIONS][LENGTH], replaced[LENGTH];
    float log_softmax[LENGTH], reduced[Q8_REDUCTIONS][1 + REDUCED_COLUMNS];
    int8_t prepared[LENGTH], quantized[2][LENGTH], summed[LENGTH];
} results;

static int8_t next_code(uint32_t *state)
{
    *state = *state * 1664525U + 1013904223U;
    return (int8_t)(*state >> 24);
}

static void make_samples(samples *in)
{
    uint32_t state = 1;
    for (size_t i = 0; i < sizeof in->weights; i++)
        in->weights[i] = next_code(&state);
    for (size_t set = 0; set < Q8_LENGTH(input_divisors); set++) {
        for (size_t i = 0; i < sizeof in->inputs[set]; i++)
            in->inputs[set][i] = (int8_t)(next_code(&state) / input_divisors[set]);
        in->inputs[set][0] = in->inputs[set][1] = INT8_MIN;
    }
    in->weights[0] = in->weights[1] = INT8_MIN;
    for (size_t i = 0; i < Q8_LENGTH(in->floats); i++)
        in->floats[i] = (float)in->weights[i] / 23;
    for (size_t i = 0; i < LENGTH; i++) {
        in->values[i] = (float)next_code(&state) / 19;
        in->scales[i] = (float)(i + 1) / 256;
        in->zero_points[i] = next_code(&state) / 2;
    }
}

static void run_vector(const q8_vector_kernels *vector, const samples *in, results *out)
{
    const int8_t *codes = in->weights;
    const q8_sum_term terms[] = {{codes, Q8_INT8, 3, 0.4F}, {codes + LENGTH, Q8_UINT8, 99, 0.7F}};
    out->max_abs = vector->max_abs(in->values, LENGTH);
    vector->widen_range(in->values, LENGTH, &out->lo, &out->hi);
    vector->prepare(in->values, LENGTH, 21.0F, out->prepared);
    vector->quantize(in->values, LENGTH, 0.04F, 5, Q8_INT8, out->quantized[0]);
    vector->quantize_each(in->values, LENGTH, in->scales, in->zero_points, Q8_INT8,
                          out->quantized[1]);
    vector->dequantize(codes, LENGTH, 0.04F, 5, Q8_UINT8, out->dequantized[0]);
    vector->dequantize_each(codes, LENGTH, in->scales, in->zero_points, Q8_INT8,
                            out->dequantized[1]);
    vector->add(in->values, in->scales, LENGTH, out->added);
    vector->sum_quantized(terms, Q8_LENGTH(terms), 0, LENGTH, -7, Q8_INT8, out->summed);
    for (q8_activation kind = Q8_NO_ACTIVATION; (int)kind < Q8_ACTIVATIONS; kind++)
        vector->activate(kind, in->values, LENGTH, out->activated[kind]);
    vector->softmax(in->values, LENGTH, out->softmax);
    const q8_row_scaling scaling = {{0.3, -1.1, 0}, {0.7, 1.3, 0.1}, in->scales, in->values};
    for (size_t i = 0; i < 2; i++) {
        const size_t rows = i ? Q8_ROW_GROUP : 1;
        const size_t width = LENGTH / rows;
        vector->total(in->values, rows, width, out->totals[i]);
        vector->total_squares(in->values, rows, width, scaling.means, out->squares[i]);
        vector->normalize(in->values, rows, width, &scaling, out->normalized[i]);
    }
    vector->standardize(in->values, LENGTH, (q8_broadcast){in->values, true},
                        (q8_broadcast){in->scales, false}, out->standardized);
    out->rotated_peak = vector->rotate(in->floats, 0, DEPTH, out->rotated);
    vector->multiply_floats(&(q8_float_product){in->floats, FLOAT_ROWS, FLOAT_DEPTH, in->floats,
                                                COLUMNS, 0.3F, in->floats, out->float_products,
                                                COLUMNS});
}

static void run_functions(const q8_vector_kernels *vector, const samples *in, results *out)
{
    const q8_broadcast values = {in->values, false};
    const q8_broadcast scales = {in->scales, false};
    for (q8_function function = Q8_ABS; (int)function < Q8_FUNCTIONS; function++)
        vector->evaluate(function, in->values, LENGTH, out->evaluated[function]);
    for (q8_combination how = Q8_ADD; (int)how < Q8_COMBINATIONS; how++)
        vector->combine(how, values, scales, LENGTH, out->combined[how]);
    vector->replace(in->values, LENGTH, in->values[1], scales, out->replaced);
    vector->log_softmax(in->values, LENGTH, out->log_softmax);
    for (q8_reduction mode = Q8_REDUCE_SUM; (int)mode < Q8_REDUCTIONS; mode++) {
        out->reduced[mode][0] = vector->reduce_row(mode, in->values, LENGTH);
        vector->reduce_columns(mode, in->floats, REDUCED_ROWS, REDUCED_COLUMNS, REDUCED_COLUMNS,
                               out->reduced[mode] + 1);
    }
}

static q8_status run_encoder(const q8_vector_kernels *vector, const samples *in, results *out,
                             q8_arena *arena, q8_error *err)
{
    const float *x = in->floats;
    vector->add_scaled(x, LENGTH, 0.3F, out->pooled[0]);
    vector->keep_larger(x, LENGTH, 0.3F, out->pooled[1]);
    vector->normalize_sum(
        &(q8_residual_norm){x, x + 1, 2, DEPTH / 2, in->scales, x, 0.1F, out->normalized_sum});
    float *scratch =
        q8_alloc(arena, q8_attention_scratch_floats(KEYS, HEAD_WIDTH) * sizeof *scratch, err);
    Q8_TRY_ALLOC(scratch, err);
    vector->attend(&(q8_attention){x, x + 1, x + 2, out->attended, QUERIES, KEYS, HEAD_WIDTH,
                                   HEAD_WIDTH, 0.02F, in->values},
                   scratch);
    return Q8_OK;
}

static q8_status run_gemm(const q8_isa *isa, const samples *in, results *out, q8_arena *arena,
                          q8_error *err)
{
    const q8_gemm_blocking blocking = q8_gemm_blocking_for(isa, ROWS, DEPTH);
    const size_t scratch_bytes = q8_max(blocking.scratch_bytes, q8_pack_scratch_bytes(DEPTH));
    void *memory = q8_alloc(arena, q8_packed_bytes(isa, COLUMNS, DEPTH), err);
    void *block = memory ? q8_alloc(arena, blocking.block_bytes, err) : NULL;
    void *scratch = block ? q8_alloc(arena, scratch_bytes, err) : NULL;
    Q8_TRY_ALLOC(scratch, err);

    q8_packed *weight = q8_packed_start(memory, isa, Q8_INT8, COLUMNS, DEPTH);
    for (size_t group = 0; group * Q8_PACK_GROUP < COLUMNS; group++)
        q8_pack_group(weight, group, in->weights, scratch);
    q8_packed_finish(weight);

    for (size_t b = 0; b < Q8_LENGTH(blocks); b++) {
        int32_t zero_point = blocks[b].weight_zero_point;
        const q8_gemm_epilogue epilogue = {
            .weight_qparams = {.zero_point = &zero_point, .zero_point_count = 1},
            .dtype = Q8_FLOAT32,
            .scale = 0.5F,
        };
        for (size_t set = 0; set < Q8_LENGTH(input_divisors); set++) {
            const q8_gemm_input input = {
                .dtype = Q8_INT8,
                .data = in->inputs[set] + blocks[b].first * DEPTH,
                .rows = blocks[b].rows,
            };
            /* The hint asks for the methods that wide layers get. */
            q8_gemm_pack_input(weight, &input, SIZE_MAX, block, NULL);
            q8_gemm_multiply(weight, block, &epilogue, 0, COLUMNS,
                             out->products[set] + blocks[b].first * COLUMNS, COLUMNS, scratch);
        }
    }
    return Q8_OK;
}

static q8_status compare(const q8_isa *const isas[2], bool *agrees, q8_arena *arena, q8_error *err)
{
    samples *in = q8_alloc(arena, sizeof *in, err);
    results *out = in ? q8_alloc_zeroed(arena, 2, sizeof *out, err) : NULL;
    Q8_TRY_ALLOC(out, err);
    make_samples(in);
    for (size_t i = 0; i < 2; i++) {
        run_vector(isas[i]->vector, in, &out[i]);
        run_functions(isas[i]->vector, in, &out[i]);
        Q8_TRY(run_encoder(isas[i]->vector, in, &out[i], arena, err));
        Q8_TRY(run_gemm(isas[i], in, &out[i], arena, err));
    }
    *agrees = memcmp((const char *)&out[0], (const char *)&out[1], sizeof *out) == 0;
    return Q8_OK;
}

q8_status q8_self_check(const q8_isa *isa, const q8_isa *reference, bool *agrees, q8_error *err)
{
    q8_arena arena = {0};
    const q8_status status = compare((const q8_isa *[]){isa, reference}, agrees, &arena, err);
    q8_arena_release(&arena);
    return status;
}
