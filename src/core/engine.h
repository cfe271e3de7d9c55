// The inference engines that fp8conv writes for.
#pragma once

#include "base/text.h"

typedef enum {
    FP8_TRANSFORMERS,
    FP8_VLLM,
    FP8_SGLANG,
    FP8_DIFFUSERS,
    FP8_COMFYUI,
    FP8_ENGINE_COUNT,
} Fp8Engine;

typedef unsigned Fp8Engines; // a bit for each

enum {
    FP8_SERVING_ENGINES = 1 << FP8_VLLM | 1 << FP8_SGLANG,
    FP8_LANGUAGE_ENGINES = 1 << FP8_TRANSFORMERS | FP8_SERVING_ENGINES,
    FP8_DIFFUSION_ENGINES = 1 << FP8_DIFFUSERS | 1 << FP8_COMFYUI,
};

// NOLINTBEGIN(bugprone-macro-parentheses)
#define FP8_EACH_ENGINE(engine, set)                                \
    for (Fp8Engine engine = 0; engine < FP8_ENGINE_COUNT; engine++) \
        if ((set) >> engine & 1)
// NOLINTEND(bugprone-macro-parentheses)

const char *fp8_engine_key(Fp8Engine engine);                  // as --for takes it
bool fp8_engines_parse(Fp8Engines *engines, const char *keys); // adds a list with commas

Fp8Label fp8_engines_keys(Fp8Engines engines);  // "vllm,sglang"
Fp8Label fp8_engines_label(Fp8Engines engines); // "vLLM and SGLang"
