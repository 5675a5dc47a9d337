/*
 * Finding the k best scores of each row. A row is cut into pieces, each with a heap of its k best,
 * and a last pass merges the heaps. Scores are totally ordered, so the cut never shows.
 */
#pragma once

#include "kernels/op_support/plan.h"

#define Q8_K_ARG                                                        \
    {                                                                   \
        .name = "k", .kind = Q8_ARG_SIZES,                              \
        .flags = Q8_ARG_REQUIRED | Q8_ARG_SINGLE | Q8_ARG_NOT_NEGATIVE, \
        .help = "How many to keep; at most the whole row."              \
    }

typedef struct {
    size_t rows, width, k;
    size_t piece_length, pieces;
    uint64_t *heaps; /* [rows][pieces][k] */
    const q8_tensor *values, *indices;
    size_t moves_per_tile; /* of the merge */
} q8_ranking;

/**
 * Plans the outputs `values` and `indices` for scores of shape `scores`, or returns NULL. The
 * caller then chooses `piece_length`, adds passes that clear every piece and offer every score,
 * and ends with q8_plan_merge().
 */
q8_ranking *q8_plan_ranking(q8_node *node, const q8_shape *scores, const q8_tensor *k,
                            q8_error *err);
q8_status q8_plan_merge(q8_node *node, q8_ranking *ranking, q8_error *err);

/** The time that one score takes to find its place in a heap. */
size_t q8_ranking_insert_ns(const q8_ranking *ranking);

/** Empties the pieces of a row that make up columns [begin, end), and returns the first's heap. */
uint64_t *q8_ranking_clear(const q8_ranking *ranking, size_t row, size_t begin, size_t end);

/** The heap of the piece that holds `column`. */
uint64_t *q8_ranking_heap(const q8_ranking *ranking, size_t row, size_t column);

/** Offers scores to a heap that has seen only earlier columns than `first_column`. */
void q8_ranking_offer(uint64_t *heap, size_t k, const float *scores, size_t count,
                      size_t first_column);
