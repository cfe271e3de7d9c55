// Reads and writes the quantization config, leaving each layout's own part to its descriptor.
#pragma once

#include "core/findings.h"
#include "layout/layout.h"

// Schemes that fp8conv cannot undo become findings. A file that was named alone borrows the config
// beside it, if that can be about it.
bool fp8_config_read(Fp8Config *config, Fp8Findings *findings, Fp8Arena *arena,
                     const Fp8Checkpoint *checkpoint);

// The value of quantization_config for these weights. NULL if memory ran out.
const char *fp8_config_write(Fp8Arena *arena, const Fp8Layout *layout,
                             const Fp8ConfigGroups *groups, const Fp8Strings *ignored);

// config.json's text with `quantization` as its only quantization config, or with none if that is
// NULL. Returns NULL if memory ran out.
const char *fp8_config_rewrite(Fp8Arena *arena, const Fp8Document *config,
                               const char *quantization);

// Adds a kind of weight, unless the config has it already.
bool fp8_config_declare(Fp8Config *config, Fp8Arena *arena, Fp8Declared declared);

Fp8Block fp8_config_block(const cJSON *pair); // {0, 0} unless it is valid

#define FP8_START_OVER "start from the original model, or export it with the tool that made it"
#define FP8_IF_ONE_SHARD \
    "name the whole model folder if this is one shard, or start from the original model"
#define FP8_CANNOT_UNDO ", which fp8conv cannot undo; " FP8_START_OVER
