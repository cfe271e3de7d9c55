// The scales that a checkpoint stores for its layers' inputs and for the key-value cache.
#pragma once

#include "layout/contents.h"

#define FP8_INPUT_SCALE ".input_scale"
#define FP8_INPUT_GLOBAL_SCALE ".input_global_scale"
#define FP8_INPUT_SCALES "*" FP8_INPUT_SCALE " *" FP8_INPUT_GLOBAL_SCALE // as globs
#define FP8_KEY_SCALE ".k_scale"
#define FP8_VALUE_SCALE ".v_scale"

// The suffix of the scale that one of a config's groups needs beside each weight; NULL if none.
const char *fp8_group_input_scale(const cJSON *group);

// Likewise for a config as a whole, by the first group that needs one.
const char *fp8_config_input_scale(const Fp8Config *config);

bool fp8_config_has_cache_scales(const Fp8Config *config);

// The length of the attention module's name, if this weight projects its keys; else 0.
size_t fp8_key_module_length(const char *name);

// Whether the tensor has the name and place that fp8conv gives to such a scale.
bool fp8_is_input_scale(const Fp8Names *tensors, const char *name);
bool fp8_is_cache_scale(const Fp8Names *tensors, const char *name);
