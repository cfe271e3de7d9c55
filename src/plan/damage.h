// Estimates what quantizing a weight does to its model's predictions: the weight's sensitivity
// times its recipe's damage. Only +, * and / are used, so every host gets the same figures.
#pragma once

#include "plan/describe.h"

typedef struct {
    const char *name;
    double damage; // as a multiple of e4m3's
} Fp8RatedFormat;

// Those that --target-size may choose. It ends with a row without a name.
extern const Fp8RatedFormat fp8_rated_formats[];

double fp8_recipe_damage(const Fp8Recipe *recipe);

// Whether the statistics, which may be NULL, have any. Else all go by kind of layer.
bool fp8_has_sensitivities(const Fp8Calibration *calibration, const Fp8Descriptions *layers);

// One for each description, in no fixed unit. NULL on failure.
const double *fp8_sensitivities(const Fp8Planning *planning, const Fp8Descriptions *layers);
