// Recognizes the files and the sections of configs that describe a quantization as a whole.
#pragma once

#include "core/tensor.h"

#define FP8_QUANTO_MAPS "quanto_qmap.json quantization_map.json"

// Such as quantization_config, under any key.
bool fp8_is_quantization_section(const Fp8JsonPlace *place);

// It has a section's key and says something, but may mean another thing, such as a codebook.
bool fp8_resembles_section(const Fp8JsonPlace *place);

// Whether it is a member of the root or of the language model's config, which engines act on.
bool fp8_is_in_main_config(const Fp8JsonPlace *place);

// Such as quantize_config.json, which has no other subject.
bool fp8_is_quantization_file(const Fp8Document *document);

// For a file that is not JSON: a key of quantization configs that is in its text; else NULL.
const char *fp8_quantization_key_in(const char *text);

// The params.json of weights in Mistral's own format, where it takes config.json's place; else
// NULL.
const Fp8Document *fp8_mistral_params(const Fp8Checkpoint *checkpoint);
