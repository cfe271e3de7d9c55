// A file of statistics on each layer's inputs. The vectors and factors stay in the file.
#pragma once

#include "container/model.h"
#include "layout/detect.h"

enum { FP8_MOST_CALIBRATED_COLS = 1 << 18, FP8_LONGEST_SAMPLE = 256 };

// The second moments of one input, which several layers may share. Offsets are into the file.
typedef struct {
    const char *name;
    Fp8Source *source;
    uint32_t cols;
    // The mean squares are the sum of this many consecutive f32 vectors, over the divisor.
    uint64_t squares_offset, squares_count;
    double divisor;
    const bool *unseen; // which of those vectors to leave out; may be NULL
    uint32_t span;      // of feedback; 0 if the rest is missing
    uint64_t order_offset, pivots_offset, factors_offset;
} Fp8Moments;

typedef struct Fp8LayerStatistics {
    const Fp8Moments *moments; // NULL for an expert that saw no token
    Fp8Shape shape;            // of the weight; rank 0 if the file does not tell
    // These are 0 if the file does not tell.
    double output_mean_square; // over tokens and rows
    double noise_mean_square;  // likewise, from rounding errors as large as the weights
    double sensitivity;        // the divergence that a mean squared error of 1 in those causes
    float input_amax;
    const Fp8Tensor *sample; // the weight's first values, in f32
    // A stack has each expert's, and as its own those of all together.
    FP8_LIST(struct Fp8LayerStatistics) experts;
} Fp8LayerStatistics;

// Each is 0 if the file does not tell.
typedef struct {
    float key_amax, value_amax;
} Fp8AttentionStatistics;

typedef struct {
    Fp8File file;
    const Fp8Contents *contents; // of the model that it was opened for
    Fp8Names layers;             // Fp8LayerStatistics, by the model's name for the weight
    Fp8Names attention;          // Fp8AttentionStatistics, by the module's name
} Fp8Calibration;

void fp8_calibration_close(Fp8Calibration *calibration);

// False for a square stack whose inputs run down its rows as it is stored, or may do so. In any
// other weight the width of the statistics tells.
bool fp8_calibration_fits_rows(const Fp8Calibration *calibration, const Fp8Weight *weight);

// Leaves `*layer` NULL if there are no statistics for the weight, and fails if they do not fit it.
// `shape` is that of the rows that are rounded; `expert` is SIZE_MAX for the weight as a whole.
bool fp8_calibration_find(const Fp8LayerStatistics **layer, const Fp8Calibration *calibration,
                          const Fp8Weight *weight, const Fp8Shape *shape, size_t expert,
                          Fp8Error *error);

#define FP8_NO_CALIBRATION \
    "it holds no statistics; --calibration takes what fp8conv-calibrate or llama-imatrix writes"
#define FP8_OTHER_MODEL "these statistics are of another model"
#define FP8_CALIBRATE_AGAIN "; run fp8conv-calibrate on this one"
