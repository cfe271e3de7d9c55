// Which engines load each checkpoint that a set of decisions comes to.
#pragma once

#include "plan/decide.h"

typedef struct {
    const char *component;    // NULL outside a pipeline
    const char *architecture; // "" if it has no name
    bool is_known;            // some engine was tried with it
    Fp8Engines engines;       // those that were judged; none if nothing is quantized
    Fp8Verdict by_engine[FP8_ENGINE_COUNT];
    Fp8Usage usage;
} Fp8Verdicts;

// Returns one for each checkpoint, or NULL if memory ran out. Without `engines`, those are judged
// that such a model or layout is meant for.
Fp8Verdicts *fp8_verdicts_on(const Fp8Planning *planning, const Fp8Descriptions *layers,
                             const Fp8Choices *choices, Fp8Engines engines);

// Likewise for the input as it is.
Fp8Verdicts *fp8_verdicts_on_input(const Fp8Planning *planning, const Fp8Descriptions *layers);

// Those of the judged engines that fail, and those that have the same verdict as `engine`.
Fp8Engines fp8_verdicts_failing(const Fp8Verdicts *verdicts);
Fp8Engines fp8_verdicts_like(const Fp8Verdicts *verdicts, Fp8Engine engine);
