/* The inside of a packed matrix. Its rows are the columns of a product, and are called so here. */
#pragma once

#include "kernels/gemm/gemm.h"
#include "kernels/gemm/kernel.h"

/** The sections follow this header. They are found by offset, so equal matrices are equal bytes. */
struct q8_packed {
    const q8_isa *isa;
    q8_dtype dtype;
    q8_precision precision;
    size_t n, k;
    size_t summary_at; /* 0 if the kernel keeps none */
    size_t sums_at;    /* int32 [part][n]: the sums of the signed weights */
    size_t panels_at;  /* [panel][run][column][k]; the last panel has only the columns it needs */
};

/** An empty depth still has one part, so that its outputs are written. */
static inline size_t q8_part_count(size_t k)
{
    return q8_max(1, q8_ceil_div(k, Q8_PART));
}

static inline size_t q8_part_depth(size_t k, size_t part)
{
    return q8_min(Q8_PART, k - part * Q8_PART);
}

/** What is taken from a value of this type, and from its zero point, to make it signed. */
static inline int32_t q8_signed_shift(q8_dtype dtype)
{
    return dtype == Q8_UINT8 ? 128 : 0;
}

static inline const void *q8_packed_summary(const q8_packed *packed)
{
    return packed->summary_at ? (const char *)packed + packed->summary_at : NULL;
}

static inline const int32_t *q8_packed_sums(const q8_packed *packed, size_t part)
{
    return (const int32_t *)((const char *)packed + packed->sums_at) + part * packed->n;
}

/** How many consecutive k of a column are stored together. A column is padded to a whole run. */
static inline size_t q8_run_length(const q8_gemm_kernel *kernel)
{
    return kernel->pairs_quads ? 2 * Q8_QUAD : Q8_QUAD;
}

/** Written with constants, so that no division is made for each strip. */
static inline size_t q8_stored_depth(const q8_packed *packed)
{
    return packed->isa->gemm->pairs_quads ? q8_round_up(packed->k, 2 * Q8_QUAD)
                                          : q8_round_up(packed->k, Q8_QUAD);
}

/** Of a full panel. */
static inline size_t q8_panel_bytes(const q8_packed *packed)
{
    return q8_stored_depth(packed) * Q8_PANEL;
}

static inline size_t q8_panel_columns(const q8_packed *packed, size_t panel)
{
    return q8_min(Q8_PANEL, packed->n - panel * Q8_PANEL);
}

/** The offset in the matrix of a panel's run at depth `first`, a multiple of its length. */
static inline size_t q8_panel_offset(const q8_packed *packed, size_t panel, size_t first)
{
    return packed->panels_at + panel * q8_panel_bytes(packed) +
           first * q8_panel_columns(packed, panel);
}

/** q8_unpack_rows() for integers. */
void q8_unpack_codes(const q8_packed *packed, size_t first, size_t count, void *out);

/** Bytes that q8_widen_panel() may write, and that a kernel may then read. */
static inline size_t q8_widened_bytes(size_t k)
{
    return q8_round_up(q8_part_depth(k, 0), Q8_LONG_SLAB) * Q8_PANEL;
}

/** Copies one part of a narrow last panel in the layout of a full one, with junk in the rest. */
void q8_widen_panel(const q8_packed *packed, size_t panel, size_t part, uint8_t *out);
