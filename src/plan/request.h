// What the user asked for, as far as it decides the output's bytes.
#pragma once

#include "base/automaton.h"
#include "calibration/calibration.h"
#include "core/engine.h"
#include "core/recipe.h"
#include "core/stats.h"
#include "layout/layout.h"

typedef enum {
    FP8_QUANTIZE,
    FP8_DEQUANTIZE,
    FP8_CONVERT,
    FP8_SWIGLU,
    FP8_INSPECT,
    FP8_VERIFY,
    FP8_COMPARE,
} Fp8Command;

// The others only read.
static inline bool fp8_command_writes(Fp8Command command) {
    return command <= FP8_SWIGLU;
}

typedef enum { FP8_INCLUDE, FP8_EXCLUDE, FP8_ONLY, FP8_RECIPE } Fp8PatternKind;

// What one weight gets in the place of --format and --scale.
typedef struct {
    const Fp8Scheme *scheme; // NULL to keep the weight as it is
    Fp8Block block;
} Fp8Override;

enum { FP8_MOST_OVERRIDES = 16 }; // that differ

typedef struct {
    Fp8PatternKind kind;
    const char *glob;
    bool matched;         // by any input so far
    Fp8Override override; // of --recipe
} Fp8Pattern;

typedef enum { FP8_HALVES_FIRST, FP8_HALVES_LAST, FP8_HALVES_INTERLEAVED } Fp8Halves;

typedef struct {
    Fp8Halves split;
    const char *gate, *up; // NULL unless they are two tensors
    bool has_alpha, single_rounding;
    float alpha, limit, up_bias;
} Fp8SwigluRequest;

typedef FP8_LIST(Fp8Range) Fp8IndexRanges;

typedef struct {
    Fp8Command command;
    Fp8Recipe recipe;    // its scheme is NULL unless the output is quantized
    bool has_format;     // the scheme is the user's, not the default
    Fp8Engines engines;  // --for
    const char *catalog; // of architectures
    const Fp8Dtype *to;  // may be NULL
    bool overflows_to_nonfinite, saturates_nonfinite;
    FP8_LIST(Fp8Pattern) patterns;
    Fp8Automaton *pattern_index; // these two are set by fp8_patterns_index
    bool has_only;
    FP8_LIST(Fp8Override) overrides; // the different ones that --recipe names, but for keep
    uint64_t target_bytes;           // --target-size; else 0
    uint64_t shard_bytes;            // --shard-size; else 0
    Fp8IndexRanges selected;         // along dimension 0
    Fp8SwigluRequest swiglu;

    const Fp8Container *container; // of an output that is one file; NULL for a folder
    bool gzip;
    const Fp8Calibration *calibration; // may be NULL
    const Fp8Names *kept_wide; // by --keep-above, in one table for each checkpoint; may be NULL
} Fp8Request;

static inline bool fp8_request_mixes(const Fp8Request *request) {
    return request->overrides.count || request->target_bytes;
}

static inline bool fp8_overrides_equal(const Fp8Override *a, const Fp8Override *b) {
    return a->scheme == b->scheme && fp8_block_equal(a->block, b->block);
}

// With the same rounding, search and layout, and the same type of scales if both have wide ones.
Fp8Recipe fp8_recipe_overridden(Fp8Recipe recipe, const Fp8Override *override);

// Whether it holds this recipe beside all that the request mixes with it.
bool fp8_layout_holds_mix(const Fp8Layout *layout, const Fp8Request *request,
                          const Fp8Recipe *recipe);
