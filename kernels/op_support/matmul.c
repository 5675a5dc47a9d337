/*
 * A tile is one block of rows by one range of columns. Ranges are grouped into bands of weights
 * that stay in the last-level cache while every block passes over them, so tiles are numbered by
 * band, then block, then range. Neighbouring ranges go to the GEMM in one call.
 */
#include "kernels/op_support/matmul.h"

enum {
    BAND_BYTES = 4 << 20,
    NARROW_RANGE = 16,       /* the columns of a tile when the depth is huge */
    REPACKED_VALUES = 32768, /* a block this small is cheaper packed again than in its own pass */
};

static size_t block_length(const q8_matmul *matmul, size_t block)
{
    const size_t block_rows = matmul->blocking.block_rows;
    return q8_min(block_rows, matmul->rows - block * block_rows);
}

/* `is_first` holds for exactly one packing of each block: the one that reports on its rows. */
static void pack_block(const q8_matmul *matmul, size_t block, size_t columns, bool is_first,
                       void *packed)
{
    const q8_product *product = &matmul->product;
    const size_t first_row = block * matmul->blocking.block_rows;
    const size_t rows = block_length(matmul, block);
    const q8_gemm_input input = {
        .dtype = product->input->dtype,
        .data = q8_address_at(product->input, first_row * product->k),
        .rows = rows,
        .qparams = q8_product_row_qparams(product, first_row, rows),
        .max_abs = matmul->max_abs ? matmul->max_abs->data : NULL,
    };
    float *scales =
        is_first && product->input_scale ? q8_address_at(product->input_scale, first_row) : NULL;
    const size_t nonfinite =
        product->format->pack_input(product->weight->packed, &input, columns, packed, scales);
    if (nonfinite && is_first && matmul->nonfinite_rows)
        atomic_fetch_add(matmul->nonfinite_rows, nonfinite);
}

static void *packed_block(const q8_matmul *matmul, size_t block)
{
    return (char *)matmul->packed_blocks + block * matmul->blocking.block_bytes;
}

static q8_status pack_blocks(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    (void)scratch, (void)err;
    const q8_matmul *matmul = context;
    for (size_t block = begin; block < end; block++)
        pack_block(matmul, block, matmul->product.n, true, packed_block(matmul, block));
    return Q8_OK;
}

/* The scratch holds the GEMM's, then the block unless it was packed ahead, then the consumer's. */
static q8_status multiply_ranges(const q8_matmul *matmul, size_t block, size_t first_range,
                                 size_t ranges, char *scratch, q8_error *err)
{
    const size_t n = matmul->product.n;
    q8_matmul_part part = {
        .product = &matmul->product,
        .first_row = block * matmul->blocking.block_rows,
        .rows = block_length(matmul, block),
        .begin = q8_min(first_range * matmul->range_columns, n),
        .end = q8_min((first_range + ranges) * matmul->range_columns, n),
        .gemm_scratch = scratch,
    };
    char *rest = scratch + matmul->blocking.scratch_bytes;
    if (matmul->packed_blocks) {
        part.block = packed_block(matmul, block);
    } else {
        pack_block(matmul, block, part.end - part.begin, first_range == 0, rest);
        part.block = rest;
        rest += matmul->blocking.block_bytes;
    }
    part.scratch = rest;
    return part.begin < part.end ? matmul->consume(matmul->context, &part, err) : Q8_OK;
}

static q8_status multiply(void *context, size_t begin, size_t end, void *scratch, q8_error *err)
{
    const q8_matmul *matmul = context;
    const size_t width = matmul->band_ranges;
    for (size_t tile = begin, stop; tile < end; tile = stop) {
        stop = q8_row_end(tile, end, width);
        const size_t block = tile / width % matmul->blocks;
        const size_t band = tile / width / matmul->blocks;
        Q8_TRY(
            multiply_ranges(matmul, block, band * width + tile % width, stop - tile, scratch, err));
    }
    return Q8_OK;
}

/* As many rows as the GEMM likes, unless one range of them would take longer than a tile may. */
static q8_gemm_blocking choose_blocking(const q8_isa *isa, const q8_matmul *matmul)
{
    const q8_product *product = &matmul->product;
    const size_t fewest_rows = product->tuning.fewest_rows;
    const q8_gemm_blocking best = product->format->blocking_for(isa, matmul->rows, product->k);
    const size_t columns = q8_min(matmul->range_columns, product->n);
    const size_t range_ns = q8_product_ns(product, best.block_rows, columns);
    if (best.block_rows <= fewest_rows || range_ns <= Q8_TILE_NS)
        return best;
    const size_t units = best.block_rows * Q8_TILE_NS / range_ns / fewest_rows;
    return product->format->blocking_for(isa, q8_max(units, 1) * fewest_rows, product->k);
}

static q8_status plan_packing_ahead(q8_node *node, q8_matmul *matmul, size_t cost_ns, q8_error *err)
{
    const size_t bytes = q8_size_mul(matmul->blocks, matmul->blocking.block_bytes);
    Q8_TRY(q8_plan_buffer(node, &matmul->packed_blocks, bytes, Q8_TEMPORARY, err));
    const q8_pass pass = {
        .run = pack_blocks,
        .context = matmul,
        .tiles = matmul->blocks,
        .cost_ns = cost_ns,
    };
    return q8_plan_pass(node, &pass, err);
}

q8_status q8_plan_matmul(q8_node *node, q8_matmul *matmul, q8_error *err)
{
    const q8_product *product = &matmul->product;
    const size_t n = q8_max(product->n, 1);
    const size_t k = q8_max(product->k, 1);
    node->work =
        q8_size_add(node->work, q8_size_mul(q8_max(matmul->rows, 1),
                                            q8_size_mul(n, q8_size_mul(k, product->format->work))));
    if (matmul->rows == 0)
        return Q8_OK;

    const bool is_range_free = matmul->range_columns == 0;
    if (is_range_free)
        matmul->range_columns = q8_product_ns(product, 1, Q8_PACK_GROUP) < Q8_TILE_NS / 3
                                    ? Q8_PACK_GROUP
                                    : NARROW_RANGE;
    matmul->nonfinite_rows = node->nonfinite_rows;
    matmul->blocking = choose_blocking(node->isa, matmul);
    const size_t block_rows = matmul->blocking.block_rows;
    matmul->blocks = q8_ceil_div(matmul->rows, q8_max(block_rows, 1));
    if (is_range_free && matmul->blocks > 1 && q8_product_ns(product, block_rows, n) <= Q8_TILE_NS)
        matmul->range_columns = n;
    const size_t ranges = q8_ceil_div(n, matmul->range_columns);
    const size_t bands =
        matmul->blocks == 1 ? 1 : 1 + q8_tensor_bytes(product->weight) / BAND_BYTES;
    matmul->band_ranges = q8_ceil_div(ranges, bands);

    q8_pass pass = {
        .run = multiply,
        .context = matmul,
        .tiles =
            q8_size_mul(q8_size_mul(q8_min(bands, ranges), matmul->band_ranges), matmul->blocks),
        .cost_ns = q8_product_ns(product, matmul->rows, n),
        .scratch_bytes = q8_size_add(matmul->blocking.scratch_bytes,
                                     q8_size_mul(block_rows, matmul->scratch_bytes_per_row)),
    };
    enum { ROW_OVERHEAD_VALUES = 64 };
    const size_t packing_ns =
        q8_stream_ns(q8_size_mul(matmul->rows, q8_size_add(k, ROW_OVERHEAD_VALUES)));
    if (ranges > 1 && q8_size_mul(matmul->rows, k) > REPACKED_VALUES &&
        product->format->quantizes) {
        Q8_TRY(plan_packing_ahead(node, matmul, packing_ns, err));
    } else {
        pass.cost_ns = q8_size_add(pass.cost_ns, packing_ns);
        pass.scratch_bytes = q8_size_add(pass.scratch_bytes, matmul->blocking.block_bytes);
    }
    return q8_plan_pass(node, &pass, err);
}
