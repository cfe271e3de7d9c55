// What a checkpoint's config files say about its quantization.
#ifndef FP8_DIALECT_CONFIG_H
#define FP8_DIALECT_CONFIG_H

#include "model/findings.h"
#include "model/weight.h"

// One kind of quantized weight that the config announces.
typedef struct {
    Fp8Block block; // {0, 0} if it does not say
    uint32_t bits;
} Fp8Announced;

typedef struct {
    const cJSON *quantization; // NULL if there is none
    const char *method;        // "" if there is none
    const char *path;          // of the file that says so
    FP8_LIST(Fp8Announced) announced;
    const char *model_type;
    const Fp8Dtype *dtype; // of the dense model; NULL if unknown
} Fp8Config;

// Schemes that fp8conv cannot undo become findings.
bool fp8_config_read(Fp8Config *config, Fp8Findings *findings, Fp8Arena *arena,
                     const Fp8Checkpoint *checkpoint);

// config.json's text with `quantization` as its only quantization config, or with none if that is
// NULL. Returns NULL if memory ran out.
const char *fp8_config_rewrite(Fp8Arena *arena, const Fp8Document *config,
                               const char *quantization);

#endif
