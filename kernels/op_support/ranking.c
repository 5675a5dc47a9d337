#include "kernels/op_support/ranking.h"

#include <math.h>

/*
 * A key is a score and its column in 64 bits, such that a greater key is a better one. From the
 * top: 32 bits of rank, 31 of columns left until INT32_MAX, and one that tells -0 from +0, which
 * rank alike. A heap has its worst key first; 0, which is worse than any, marks a free place.
 */
static const uint32_t SIGN_BIT = 0x80000000U;
enum { NAN_RANK = 1 };

static uint64_t key_of(float score, size_t column)
{
    uint32_t bits;
    memcpy(&bits, &score, sizeof bits);
    const uint32_t signed_rank = score < 0 ? ~bits : bits | SIGN_BIT;
    const uint64_t rank = isnan(score) ? NAN_RANK : signed_rank;
    return rank << 32 | (uint64_t)(INT32_MAX - column) << 1 | (bits == SIGN_BIT);
}

/* NaN for a free place, too. */
static float score_of(uint64_t key)
{
    const uint32_t rank = (uint32_t)(key >> 32);
    if (rank <= NAN_RANK)
        return NAN;
    const uint32_t bits = rank & SIGN_BIT ? rank ^ SIGN_BIT : ~rank;
    float score;
    memcpy(&score, &bits, sizeof score);
    return key & 1 ? -0.0F : score;
}

static int32_t column_of(uint64_t key)
{
    return INT32_MAX - (int32_t)((uint32_t)key >> 1);
}

static void replace_worst(uint64_t *heap, size_t size, uint64_t key)
{
    size_t at = 0;
    for (size_t child = 1; child < size; child = 2 * at + 1) {
        child += child + 1 < size && heap[child + 1] < heap[child];
        if (heap[child] >= key)
            break;
        heap[at] = heap[child];
        at = child;
    }
    heap[at] = key;
}

static void offer_key(uint64_t *heap, size_t k, uint64_t key)
{
    if (key > heap[0])
        replace_worst(heap, k, key);
}

enum { BATCH = 32 };

/* No branches, so that compilers vectorize it. Nothing is rejected by a bar of NaN. */
static bool rejects_batch(const float *scores, float bar)
{
    int rejected = 0;
    for (int i = 0; i < BATCH; i++)
        rejected += scores[i] <= bar;
    return rejected == BATCH;
}

void q8_ranking_offer(uint64_t *heap, size_t k, const float *scores, size_t count,
                      size_t first_column)
{
    float bar = score_of(heap[0]);
    for (size_t at = 0; at < count; at += BATCH) {
        if (count - at >= BATCH && rejects_batch(scores + at, bar))
            continue;
        for (size_t i = at; i < q8_min(at + BATCH, count); i++) {
            if (scores[i] <= bar)
                continue;
            offer_key(heap, k, key_of(scores[i], first_column + i));
            bar = score_of(heap[0]);
        }
    }
}

uint64_t *q8_ranking_heap(const q8_ranking *ranking, size_t row, size_t column)
{
    return ranking->heaps + (row * ranking->pieces + column / ranking->piece_length) * ranking->k;
}

uint64_t *q8_ranking_clear(const q8_ranking *ranking, size_t row, size_t begin, size_t end)
{
    const size_t pieces = q8_ceil_div(end - begin, ranking->piece_length);
    return memset(q8_ranking_heap(ranking, row, begin), 0, pieces * ranking->k * sizeof(uint64_t));
}

/* A row's moves offer each key of the later heaps to the first, then empty that, worst first. */
static void merge_row(const q8_ranking *ranking, size_t row, size_t move, size_t end)
{
    const size_t k = ranking->k;
    const size_t moves = ranking->pieces * k;
    uint64_t *heap = q8_ranking_heap(ranking, row, 0);
    float *values = q8_address_at(ranking->values, row * k);
    int32_t *indices = q8_address_at(ranking->indices, row * k);
    for (; move < q8_min(end, moves - k); move++)
        offer_key(heap, k, heap[k + move]);
    for (; move < end; move++) {
        const size_t last = moves - move - 1;
        values[last] = score_of(heap[0]);
        indices[last] = column_of(heap[0]);
        replace_worst(heap, last, heap[last]);
    }
}

static q8_status merge(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch, (void)err;
    const q8_ranking *ranking = context;
    const size_t moves = ranking->pieces * ranking->k;
    end *= ranking->moves_per_tile;
    for (size_t at = begin * ranking->moves_per_tile, stop; at < end; at = stop) {
        stop = q8_row_end(at, end, moves);
        merge_row(ranking, at / moves, at % moves, at % moves + (stop - at));
    }
    return Q8_OK;
}

size_t q8_ranking_insert_ns(const q8_ranking *ranking)
{
    enum { LEVEL_NS = 5 };
    size_t cost = LEVEL_NS;
    for (size_t size = ranking->k; size > 1; size /= 2)
        cost += LEVEL_NS;
    return cost;
}

q8_ranking *q8_plan_ranking(q8_node *node, const q8_shape *scores, const q8_tensor *k,
                            q8_error *err)
{
    const int last = scores->rank - 1;
    if (scores->dims[last] > INT32_MAX) {
        q8_error_set(err, Q8_ETOOLARGE, "input: rows of %zu scores are too long for int32 indices",
                     scores->dims[last]);
        return NULL;
    }
    q8_shape shape = *scores;
    shape.dims[last] = q8_min((size_t)q8_first_int(k), scores->dims[last]);
    if (q8_plan_output(node, 0, Q8_FLOAT32, &shape, err) != Q8_OK ||
        q8_plan_output(node, 1, Q8_INT32, &shape, err) != Q8_OK)
        return NULL;
    const q8_ranking ranking = {
        .rows = q8_shape_product(scores, 0, last),
        .width = scores->dims[last],
        .k = shape.dims[last],
        .values = node->outputs[0],
        .indices = node->outputs[1],
    };
    return q8_copy(node->arena, &ranking, sizeof ranking, err);
}

q8_status q8_plan_merge(q8_node *node, q8_ranking *ranking, q8_error *err)
{
    ranking->pieces = q8_ceil_div(ranking->width, ranking->piece_length);
    const size_t moves = ranking->pieces * ranking->k;
    const size_t keys = q8_size_mul(ranking->rows, moves);
    Q8_TRY(q8_plan_buffer(node, &ranking->heaps, q8_size_mul(keys, sizeof(uint64_t)), Q8_TEMPORARY,
                          err));
    const size_t row_ns = moves + 3 * ranking->k * q8_ranking_insert_ns(ranking);
    /* A row that is too long for one tile can be interrupted, though not shared. */
    const bool is_long = row_ns > Q8_TILE_NS;
    ranking->moves_per_tile = is_long ? 1 : moves;
    const q8_pass pass = {
        .run = merge,
        .context = ranking,
        .tiles = is_long ? keys : ranking->rows,
        .cost_ns = q8_size_mul(ranking->rows, row_ns),
        .is_serial = is_long,
    };
    return q8_plan_pass(node, &pass, err);
}
