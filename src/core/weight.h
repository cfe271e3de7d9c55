// A weight: the values that a model means, and the tensors that store them.
#pragma once

#include "core/delta.h"
#include "core/packing.h"

// A tensor's bytes seen as a matrix. Each row is padded to a whole byte.
typedef struct {
    const Fp8Tensor *tensor; // NULL if there is no such plane
    uint64_t cols;
    uint64_t transposed_rows; // if not 0, each run of this many rows is stored transposed
    Fp8Format format;
    bool high_first; // the even element of a 4-bit pair is the upper nibble
    bool tiled;      // bytes in tiles of FP8_TILE_ROWS x FP8_TILE_COLS, as cuBLAS has them
    const Fp8Packing *packing; // if not NULL, reading gives f32 values, with their scales applied
} Fp8Plane;

enum { FP8_TILE_ROWS = 128, FP8_TILE_COLS = 4 };
enum { FP8_ZERO_POINTS, FP8_COLUMN_GROUPS, FP8_STATED_SHAPE, FP8_EXTRAS };

typedef struct Fp8Weight {
    const char *name;
    const Fp8Shape *shape; // in elements, as the codes are stored
    Fp8Plane codes, scales;
    const Fp8Tensor *global;  // NVFP4's one scale of the scales; may be NULL
    const Fp8Tensor **extras; // FP8_EXTRAS of them, beside packed integers; it and each may be NULL
    // Blocks start afresh in each matrix of a stack. Both are clipped to the weight, and never 0.
    Fp8Block block;
    uint64_t matrix_rows;
    Fp8Block stated_block;   // before clipping
    const Fp8Recipe *recipe; // of a weight that is being written with scales; else NULL
    const char *layout;      // NULL unless it is quantized
    const char *marks;       // JSON members of its layer's marker that a new one keeps; may be NULL
    const Fp8Dtype *original; // the type before quantizing, where the file tells it
    Fp8Delta *delta;          // NULL unless an adapter changes it
    bool global_divides;
    bool restores_transposed; // the dense weight has the last two dimensions swapped
    bool is_own;              // fp8conv's metadata describes it
    bool companion;           // no weight, but a marker or an activation scale
    bool obscured;            // it has a scale or should have, and its values cannot be known
} Fp8Weight;

typedef FP8_LIST(Fp8Weight *) Fp8Weights;

bool fp8_weights_extend(Fp8Weights *weights, Fp8Arena *arena, const Fp8Weights *more);

Fp8Plane fp8_plane_of(const Fp8Tensor *tensor);

// A plane, or a tensor's bytes, as a weight without scales. NULL if memory ran out, now or for the
// tensor.
Fp8Weight *fp8_weight_of_plane(Fp8Arena *arena, Fp8Plane plane);
Fp8Weight *fp8_weight_of_bytes(Fp8Arena *arena, const Fp8Tensor *tensor);

uint64_t fp8_packed_bytes(Fp8Format format, uint64_t elements);

// Sets the blocks, matrix_rows and scales.cols from the weight's shape.
void fp8_weight_set_block(Fp8Weight *weight, Fp8Block block);

// The row of scales that serves a row of codes, and how many such rows there are.
uint64_t fp8_weight_scale_row(const Fp8Weight *weight, uint64_t row);
uint64_t fp8_weight_scale_rows(const Fp8Weight *weight);

// The shape of the scale tensor: [1] for one scale per tensor, else the weight's, in blocks.
Fp8Shape fp8_weight_scale_shape(const Fp8Weight *weight);

typedef struct {
    const Fp8Tensor *items[3 + FP8_EXTRAS];
    size_t count;
} Fp8WeightTensors;

Fp8WeightTensors fp8_weight_tensors(const Fp8Weight *weight); // its codes first

// Whether its codes come to a kernel with scales.
static inline bool fp8_weight_needs_scales(const Fp8Weight *weight) {
    return weight->scales.tensor && !weight->codes.packing;
}

Fp8Shape fp8_weight_dense_shape(const Fp8Weight *weight);
uint64_t fp8_weight_bytes(const Fp8Weight *weight);
const Fp8Dtype *fp8_weight_dtype(const Fp8Weight *weight);

// A weight's own type, or the one it had before quantizing, or the best guess at that.
static inline const Fp8Dtype *fp8_dense_dtype(const Fp8Weight *weight) {
    return weight->layout ? weight->original : weight->codes.tensor->dtype;
}

static inline const char *fp8_weight_path(const Fp8Weight *weight) {
    return weight->codes.tensor->file->path;
}

#define FP8_LOCATE_WEIGHT(error, weight) FP8_LOCATE(error, fp8_weight_path(weight), (weight)->name)

// The length of a name without its ".weight".
size_t fp8_module_length(const char *name);
