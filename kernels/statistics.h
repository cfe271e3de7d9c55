// What is known of a layer's inputs, as the kernels find it in memory: four vectors with an entry
// for each column, then the factors. docs/calibration.md has the method.
#pragma once

#include <stddef.h>

#include "kernels/bits.h"

enum {
    FP8_PANEL = 32,            // columns; a tile of factors is a panel square
    FP8_BAND = 32,             // rows that go through the panels together
    FP8_WIDEST_FEEDBACK = 1024 // columns that pass errors on to one another
};

typedef enum {
    FP8_IMPORTANCE,   // by column: its weight in the scale search, at most 1
    FP8_MEAN_SQUARES, // by column
    FP8_ORDER,        // by turn: the column that is rounded then, as an integer
    FP8_PIVOTS,       // by turn: what its squared rounding error adds to the output's
    FP8_VECTORS
} Fp8StatisticsVector;

typedef struct {
    const uint8_t *data; // NULL if there are none
    uint32_t cols;       // of the whole weight
    uint32_t span;       // turns in a block of feedback, in whole panels; 0 for no feedback
    uint32_t first_col;  // of the region; 0 where it is encoded or compared
} Fp8Statistics;

FP8_INLINE uint32_t fp8_panels(uint32_t cols) {
    return (cols + FP8_PANEL - 1) / FP8_PANEL;
}

FP8_INLINE size_t fp8_vector_offset(uint32_t cols, Fp8StatisticsVector vector) {
    return (size_t)fp8_panels(cols) * FP8_PANEL * sizeof(float) * vector;
}

FP8_INLINE const float *fp8_statistics_vector(const Fp8Statistics *statistics,
                                              Fp8StatisticsVector vector) {
    return (const float *)(statistics->data + fp8_vector_offset(statistics->cols, vector));
}

FP8_INLINE const uint32_t *fp8_statistics_order(const Fp8Statistics *statistics) {
    return (const uint32_t *)(statistics->data + fp8_vector_offset(statistics->cols, FP8_ORDER));
}

// Without feedback any span gives the same result.
FP8_INLINE uint32_t fp8_statistics_span(const Fp8Statistics *statistics) {
    return statistics->span ? statistics->span : (uint32_t)FP8_WIDEST_FEEDBACK;
}

// How many tiles precede those that lead into this panel: each panel has one from itself and from
// every earlier panel of its block.
FP8_INLINE size_t fp8_tiles_before(uint32_t panel, uint32_t span) {
    const size_t block_panels = span / FP8_PANEL;
    const size_t rest = panel % block_panels;
    return (panel / block_panels * block_panels * (block_panels + 1) + rest * (rest + 1)) / 2;
}

FP8_INLINE size_t fp8_statistics_bytes(uint32_t cols, uint32_t span) {
    const size_t tiles = span ? fp8_tiles_before(fp8_panels(cols), span) : 0;
    return fp8_vector_offset(cols, FP8_VECTORS) + tiles * FP8_PANEL * FP8_PANEL * sizeof(uint16_t);
}

// In bf16: entry [j][k] is the share of turn j's error that is added to turn k's weight.
FP8_INLINE const uint16_t *fp8_factor_tile(const Fp8Statistics *statistics, uint32_t from_panel,
                                           uint32_t to_panel) {
    const size_t tile =
        fp8_tiles_before(to_panel, statistics->span) + from_panel % (statistics->span / FP8_PANEL);
    return (const uint16_t *)(statistics->data + fp8_vector_offset(statistics->cols, FP8_VECTORS)) +
           tile * FP8_PANEL * FP8_PANEL;
}
