// A task says how to make a rectangle of one weight from rectangles of others. It never changes.
#pragma once

#include "calibration/calibration.h"
#include "core/stats.h"
#include "core/weight.h"

// A weight from this row and column on. An absent operand has no weight.
typedef struct {
    const Fp8Weight *weight;
    uint64_t row, col;
} Fp8Operand;

typedef enum {
    FP8_TRANSFORM_COPY, // of bytes
    FP8_TRANSFORM_CAST, // to an output without scales
    FP8_TRANSFORM_QUANTIZE,
    FP8_TRANSFORM_SWIGLU,     // of two operands; then a cast or quantizing, as the output has it
    FP8_TRANSFORM_RECIPROCAL, // of one scale
    // These have no output.
    FP8_TRANSFORM_SCAN,
    FP8_TRANSFORM_COMPARE,
    FP8_TRANSFORM_COMPARE_BYTES,
} Fp8TransformKind;

// Where the second operand lies.
typedef enum {
    FP8_OPERANDS_APART,
    FP8_OPERANDS_BESIDE,      // it is the rest of each row of the first
    FP8_OPERANDS_INTERLEAVED, // the first has two columns for each of the task's
} Fp8Arrangement;

// The resume fingerprint takes this as bytes, so that it misses no field: no pointers, no padding.
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"
typedef struct {
    Fp8TransformKind kind;
    Fp8Arrangement arrangement;
    union { // the largest first, so that an initialiser clears it all
        struct {
            float alpha, limit, up_bias;
            uint32_t gated_by_sigmoid;
            Fp8Format step, result;
        } swiglu;     // as in Fp8Swiglu
        float factor; // of a cast or a scan, for an operand without scales; 0 for none
    };
    // How results are rounded.
    uint64_t noise_key;
    Fp8ScaleRule rule;
    Fp8Overflow overflow;
    bool search, stochastic, refuses_nonfinite;
    bool exact; // it moves codes or scales, and has no error to report
    uint32_t reserved;
} Fp8Transform;
#pragma GCC diagnostic pop

enum { FP8_MAX_OPERANDS = 2 };

typedef FP8_LIST(const struct Fp8Task *) Fp8Tasks;

typedef struct Fp8Task {
    Fp8Transform transform;
    uint64_t rows, cols;
    Fp8Operand operands[FP8_MAX_OPERANDS], output;
    const Fp8Tasks *partners; // all that share its tensor-wide scale, itself too; may be NULL
    const Fp8LayerStatistics *statistics; // of the first operand's inputs; may be NULL
                                          // These decide no byte.
    const Fp8Weight *subject;             // for messages
    size_t index;                         // of its result
    bool rereads;                         // other tasks read the same bytes
    bool sums_exactly;                    // on the CPU, so that its errors are the same everywhere
    bool endless;                         // `cols` is only a bound
} Fp8Task;

static inline bool fp8_task_quantizes(const Fp8Task *task) {
    return task->output.weight && task->output.weight->scales.tensor;
}

// Whether it decodes and encodes values, which any device can do.
static inline bool fp8_task_converts(const Fp8Task *task) {
    return task->output.weight && task->transform.kind != FP8_TRANSFORM_COPY &&
           task->transform.kind != FP8_TRANSFORM_RECIPROCAL;
}

// What is added to the first operand before all else; may be NULL.
static inline const Fp8Delta *fp8_task_delta(const Fp8Task *task) {
    return task->operands[0].weight->delta;
}

static inline float fp8_task_factor(const Fp8Task *task) {
    const Fp8TransformKind kind = task->transform.kind;
    return kind == FP8_TRANSFORM_CAST || kind == FP8_TRANSFORM_SCAN ? task->transform.factor : 0;
}
