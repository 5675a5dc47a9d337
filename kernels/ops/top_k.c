#include "kernels/op_support/ranking.h"
#include "kernels/ops/table.h"

enum { INPUT, K };

enum {
    PIECE_LENGTH = 1 << 18,
    INSERTS_PER_PLACE = 8, /* about ln(length / k), for scores in random order */
};

typedef struct {
    const q8_tensor *input;
    const q8_ranking *ranking;
} scan;

static void offer_columns(const scan *self, uint64_t *heap, size_t row, size_t begin, size_t end)
{
    const float *scores = q8_address_at(self->input, row * self->ranking->width + begin);
    q8_ranking_offer(heap, self->ranking->k, scores, end - begin, begin);
}

static q8_status scan_pieces(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch, (void)err;
    const scan *self = context;
    const q8_ranking *ranking = self->ranking;
    for (size_t tile = begin, stop; tile < end; tile = stop) {
        stop = q8_row_end(tile, end, ranking->pieces);
        const size_t row = tile / ranking->pieces;
        const size_t first = tile % ranking->pieces * ranking->piece_length;
        const size_t last = q8_min(first + (stop - tile) * ranking->piece_length, ranking->width);
        offer_columns(self, q8_ranking_clear(ranking, row, first, last), row, first, last);
    }
    return Q8_OK;
}

/* For a k so large that even one heap takes long to fill: a row is one piece, a tile one score. */
static q8_status scan_in_order(void *context, size_t begin, size_t end, void *scratch,
                               q8_error *err)
{
    (void)scratch, (void)err;
    const scan *self = context;
    const q8_ranking *ranking = self->ranking;
    for (size_t at = begin, stop; at < end; at = stop) {
        stop = q8_row_end(at, end, ranking->width);
        const size_t row = at / ranking->width;
        const size_t first = at % ranking->width;
        if (first == 0)
            q8_ranking_clear(ranking, row, 0, ranking->width);
        offer_columns(self, q8_ranking_heap(ranking, row, 0), row, first, first + (stop - at));
    }
    return Q8_OK;
}

static q8_status plan_top_k(q8_node *node, q8_error *err)
{
    const q8_tensor *input = node->args[INPUT].tensor;
    size_t width;
    Q8_TRY(q8_input_width(input, &width, err));
    node->stacking = input->shape.rank > 1 ? Q8_STACK_ROWS : Q8_STACK_NEVER;
    q8_ranking *ranking = q8_plan_ranking(node, &input->shape, node->args[K].tensor, err);
    Q8_TRY_ALLOC(ranking, err);
    if (ranking->k == 0)
        return Q8_OK;

    const size_t heap_ns =
        q8_min(width, ranking->k * INSERTS_PER_PLACE) * q8_ranking_insert_ns(ranking);
    const bool is_serial = heap_ns > Q8_TILE_NS;
    ranking->piece_length = is_serial ? width : PIECE_LENGTH;
    const size_t count = q8_tensor_count(input);
    const size_t pieces = q8_size_mul(ranking->rows, q8_ceil_div(width, ranking->piece_length));
    scan self = {input, ranking};
    const q8_pass pass = {
        .run = is_serial ? scan_in_order : scan_pieces,
        Q8_COPY_OF(self),
        .tiles = is_serial ? count : pieces,
        .cost_ns = q8_size_add(q8_stream_ns(count), q8_size_mul(pieces, heap_ns)),
        .is_serial = is_serial,
    };
    Q8_TRY(q8_plan_pass(node, &pass, err));
    return q8_plan_merge(node, ranking, err);
}

static const q8_arg_def top_k_args[] = {
    Q8_INPUT_ARG(Q8_ARG_FLOATS, "Scores; the last axis is ranked."),
    Q8_K_ARG,
    {0},
};

const q8_op_def q8_op_top_k = {
    .name = "top_k",
    .help = "The largest values of each row and their positions: largest first, ties by earlier "
            "position, NaN last.",
    .args = top_k_args,
    .outputs = {"values", "indices"},
    .role = Q8_ROLE_RANKING,
    .plan = plan_top_k,
};
