/* Packing weights, and reading them back. */
#include "kernels/gemm/packed.h"

#include <math.h>
#include <string.h>

#include "kernels/base/memory.h"
#include "kernels/gemm/unroll.h"

_Static_assert(Q8_PACK_GROUP % Q8_PANEL == 0, "groups must not share a panel");
_Static_assert(Q8_PART % Q8_SEGMENT == 0, "a segment must lie in one part");

/* ---- Layout ---- */

static size_t aligned_end(size_t at, size_t bytes)
{
    return q8_round_up(q8_size_add(at, bytes), Q8_ALIGNMENT);
}

static size_t sums_bytes(size_t n, size_t k)
{
    return q8_size_mul(q8_size_mul(q8_part_count(k), n), sizeof(int32_t));
}

static size_t panels_bytes(const q8_packed *packed)
{
    return q8_size_mul(packed->n, q8_stored_depth(packed));
}

/* Kernels read to the end of a slab, which may lie past the last panel. */
static size_t slack_bytes(const q8_isa *isa, size_t k)
{
    const bool reads_further = isa->gemm->reads_long_slabs && k % Q8_LONG_SLAB;
    return (reads_further ? Q8_LONG_SLAB : Q8_SLAB) * Q8_PANEL;
}

static void lay_out(q8_packed *packed, const q8_isa *isa, size_t n, size_t k)
{
    const q8_summary_ops *summary = isa->gemm->summary;
    const size_t summary_bytes = summary ? summary->bytes(n, k) : 0;
    const size_t header_end = aligned_end(0, sizeof *packed);
    packed->isa = isa;
    packed->n = n;
    packed->k = k;
    packed->summary_at = summary_bytes ? header_end : 0;
    packed->sums_at = aligned_end(header_end, summary_bytes);
    packed->panels_at = aligned_end(packed->sums_at, sums_bytes(n, k));
}

size_t q8_packed_bytes(const q8_isa *isa, size_t n, size_t k)
{
    q8_packed packed;
    lay_out(&packed, isa, n, k);
    return q8_size_add(packed.panels_at, q8_size_add(panels_bytes(&packed), slack_bytes(isa, k)));
}

q8_packed *q8_packed_start(void *memory, const q8_isa *isa, q8_dtype dtype, size_t n, size_t k)
{
    q8_packed *packed = memset(memory, 0, sizeof *packed);
    lay_out(packed, isa, n, k);
    packed->dtype = dtype;

    /* Groups write their sums and panels; everything between those is zeroed here. */
    char *bytes = memory;
    const size_t sums_end = packed->sums_at + sums_bytes(n, k);
    memset(packed + 1, 0, packed->sums_at - sizeof *packed);
    memset(bytes + sums_end, 0, packed->panels_at - sums_end);
    memset(bytes + packed->panels_at + panels_bytes(packed), 0, slack_bytes(isa, k));
    return packed;
}

void q8_packed_finish(q8_packed *packed)
{
    if (packed->summary_at)
        packed->isa->gemm->summary->finish((char *)packed + packed->summary_at, packed->k);
}

size_t q8_packed_rows(const q8_packed *packed)
{
    return packed->n;
}

size_t q8_packed_depth(const q8_packed *packed)
{
    return packed->k;
}

/* ---- Reading ---- */

/** Copies `runs` runs from one stride to another, xoring each byte with `flip`. */
Q8_TEMPLATE void move_runs(uint8_t *out, size_t out_stride, const uint8_t *in, size_t in_stride,
                           size_t runs, size_t run, uint8_t flip)
{
    const uint32_t flips = flip * 0x01010101U;
    for (size_t i = 0; i < runs; i++)
        for (size_t at = 0; at < run; at += Q8_QUAD) {
            uint32_t quad;
            memcpy(&quad, in + i * in_stride + at, Q8_QUAD);
            quad ^= flips;
            memcpy(out + i * out_stride + at, &quad, Q8_QUAD);
        }
}

/** Writes `count` weights of a column from depth `first` on, as signed values xored with `flip`. */
static void read_column(const q8_packed *packed, size_t column, size_t first, size_t count,
                        uint8_t flip, uint8_t *out)
{
    const size_t panel = column / Q8_PANEL;
    const size_t run = q8_run_length(packed->isa->gemm);
    const size_t columns = q8_panel_columns(packed, panel);
    const size_t stride = columns * run;
    const uint8_t *in =
        (const uint8_t *)packed + q8_panel_offset(packed, panel, first) + column % Q8_PANEL * run;
    flip ^= packed->isa->gemm->weight_flip;
    if (run == Q8_QUAD)
        move_runs(out, Q8_QUAD, in, stride, count / Q8_QUAD, Q8_QUAD, flip);
    else
        move_runs(out, run, in, stride, count / run, run, flip);
    const size_t whole = count & ~(run - 1);
    for (size_t i = whole; i < count; i++)
        out[i] = in[whole * columns + i - whole] ^ flip;
}

void q8_unpack_codes(const q8_packed *packed, size_t first, size_t count, void *out)
{
    const uint8_t flip = (uint8_t)q8_signed_shift(packed->dtype);
    for (size_t i = 0; packed->k && i < count; i++)
        read_column(packed, first + i, 0, packed->k, flip, (uint8_t *)out + i * packed->k);
}

void q8_widen_panel(const q8_packed *packed, size_t panel, size_t part, uint8_t *out)
{
    const uint8_t *in = (const uint8_t *)packed + q8_panel_offset(packed, panel, part * Q8_PART);
    const size_t columns = q8_panel_columns(packed, panel);
    const size_t run = q8_run_length(packed->isa->gemm);
    const size_t depth = q8_slab_count(q8_part_depth(packed->k, part)) * Q8_SLAB;
    for (size_t at = 0; at < run * Q8_PANEL; at += Q8_QUAD_BYTES)
        for (size_t k = 0; k < depth; k += run)
            memcpy(out + k * Q8_PANEL + at, in + k * columns + at, Q8_QUAD_BYTES);
}

/* ---- Filling ---- */

/** Where a group's weights come from. */
typedef struct supply {
    /** Writes `count` signed weights of a column, from depth `first` on. */
    void (*read)(const struct supply *from, size_t column, size_t first, size_t count, int8_t *out);
    const q8_packed *target;
    const void *data;
    size_t first_column; /* with which integers start */
    const int32_t *indices;
    const float *multipliers; /* for the columns of the panel being filled */
} supply;

static void read_integers(const supply *from, size_t column, size_t first, size_t count,
                          int8_t *out)
{
    const uint8_t *in =
        (const uint8_t *)from->data + (column - from->first_column) * from->target->k + first;
    const uint8_t flip = (uint8_t)q8_signed_shift(from->target->dtype);
    for (size_t i = 0; i < count; i++)
        out[i] = (int8_t)(in[i] ^ flip);
}

static void read_floats(const supply *from, size_t column, size_t first, size_t count, int8_t *out)
{
    const float *in = (const float *)from->data + column * from->target->k + first;
    from->target->isa->vector->prepare(in, count, from->multipliers[column % Q8_PANEL], out);
}

static void read_gathered(const supply *from, size_t column, size_t first, size_t count,
                          int8_t *out)
{
    read_column(from->data, (size_t)from->indices[column], first, count, 0, (uint8_t *)out);
}

/* Scratch holds one segment of a full panel, and then that segment of one column. */
size_t q8_pack_scratch_bytes(size_t k)
{
    return q8_padded_depth(q8_min(k, Q8_SEGMENT)) * (Q8_PANEL + 1);
}

/** Builds a full-width segment in `scratch`, with weights of zero wherever the matrix has none. */
static void build_segment(const supply *from, size_t panel, size_t first, size_t count,
                          int32_t sums[Q8_PANEL], uint8_t *scratch)
{
    const q8_gemm_kernel *kernel = from->target->isa->gemm;
    const size_t columns = q8_panel_columns(from->target, panel);
    const size_t padded = q8_padded_depth(count);
    const size_t run = q8_run_length(kernel);
    int8_t *weights = (int8_t *)scratch + padded * Q8_PANEL;
    if (columns < Q8_PANEL)
        memset(scratch, kernel->weight_flip, padded * Q8_PANEL);
    memset(weights + count, 0, padded - count);
    for (size_t i = 0; i < columns; i++) {
        from->read(from, panel * Q8_PANEL + i, first, count, weights);
        sums[i] += kernel->row_ops->sum(weights, padded);
        if (run == Q8_QUAD)
            move_runs(scratch + i * Q8_QUAD, Q8_QUAD_BYTES, (const uint8_t *)weights, Q8_QUAD,
                      padded / Q8_QUAD, Q8_QUAD, kernel->weight_flip);
        else
            move_runs(scratch + i * run, run * Q8_PANEL, (const uint8_t *)weights, run,
                      padded / run, run, kernel->weight_flip);
    }
}

static void store_segment(q8_packed *packed, size_t panel, size_t first, size_t count,
                          const uint8_t *segment)
{
    uint8_t *out = (uint8_t *)packed + q8_panel_offset(packed, panel, first);
    const size_t columns = q8_panel_columns(packed, panel);
    const size_t run = q8_run_length(packed->isa->gemm);
    if (columns == Q8_PANEL)
        memcpy(out, segment, q8_round_up(count, run) * Q8_PANEL);
    else
        for (size_t k = 0; k < count; k += run)
            memcpy(out + k * columns, segment + k * Q8_PANEL, run * columns);
    if (packed->summary_at)
        packed->isa->gemm->summary->add((char *)packed + packed->summary_at, packed->k, segment,
                                        first, count);
}

static void fill_panel(q8_packed *packed, size_t panel, const supply *from, void *scratch)
{
    int32_t *all_sums = (int32_t *)((char *)packed + packed->sums_at);
    for (size_t part = 0; part < q8_part_count(packed->k); part++) {
        const size_t end = part * Q8_PART + q8_part_depth(packed->k, part);
        int32_t sums[Q8_PANEL] = {0};
        for (size_t first = part * Q8_PART; first < end; first += Q8_SEGMENT) {
            const size_t count = q8_min(Q8_SEGMENT, end - first);
            build_segment(from, panel, first, count, sums, scratch);
            store_segment(packed, panel, first, count, scratch);
        }
        memcpy(all_sums + part * packed->n + panel * Q8_PANEL, sums,
               q8_panel_columns(packed, panel) * sizeof *sums);
    }
}

static size_t first_panel(size_t group)
{
    return group * (Q8_PACK_GROUP / Q8_PANEL);
}

static size_t end_panel(const q8_packed *packed, size_t group)
{
    return q8_min(first_panel(group + 1), q8_ceil_div(packed->n, Q8_PANEL));
}

static void fill_group(q8_packed *packed, size_t group, const supply *from, void *scratch)
{
    for (size_t panel = first_panel(group); panel < end_panel(packed, group); panel++)
        fill_panel(packed, panel, from, scratch);
}

void q8_pack_group(q8_packed *packed, size_t group, const void *matrix, void *scratch)
{
    const supply from = {.read = read_integers, .target = packed, .data = matrix};
    fill_group(packed, group, &from, scratch);
}

void q8_pack_group_rows(q8_packed *packed, size_t group, const void *rows, void *scratch)
{
    const supply from = {.read = read_integers,
                         .target = packed,
                         .data = rows,
                         .first_column = group * Q8_PACK_GROUP};
    fill_group(packed, group, &from, scratch);
}

void q8_pack_gathered_group(q8_packed *packed, size_t group, const q8_packed *source,
                            const int32_t *indices, void *scratch)
{
    const supply from = {
        .read = read_gathered, .target = packed, .data = source, .indices = indices};
    fill_group(packed, group, &from, scratch);
}

bool q8_pack_float_group(q8_packed *packed, size_t group, const float *matrix, const float *max_abs,
                         float *scales, void *scratch)
{
    float multipliers[Q8_PANEL];
    const supply from = {
        .read = read_floats, .target = packed, .data = matrix, .multipliers = multipliers};
    /* A panel at a time, so that the floats are still cached when they are read again. */
    for (size_t panel = first_panel(group); panel < end_panel(packed, group); panel++) {
        for (size_t i = 0; i < q8_panel_columns(packed, panel); i++) {
            const size_t column = panel * Q8_PANEL + i;
            const float own = packed->isa->vector->max_abs(matrix + column * packed->k, packed->k);
            if (!isfinite(own))
                return false;
            const q8_symmetric symmetric = q8_symmetric_for(max_abs ? *max_abs : own);
            multipliers[i] = symmetric.multiplier;
            if (!max_abs)
                scales[column] = symmetric.scale;
        }
        fill_panel(packed, panel, &from, scratch);
    }
    return true;
}
