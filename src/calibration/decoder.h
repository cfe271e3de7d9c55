// The numbered layers of a language model's decoder, which tell models of one width apart.
#pragma once

#include "calibration/calibration.h"

// If the name is of a decoder layer: sets its number, and returns what follows that. Else NULL.
const char *fp8_decoder_layer(uint64_t *number, const char *name);

// Reads "NUMBER." and returns what follows; NULL if the text does not start so.
const char *fp8_after_number(uint64_t *number, const char *text);

// Fails if statistics for `depth` layers are of a deeper model than the whole one in `contents`, or
// lack more than its last `spared` layers. A depth of 0 is unknown.
bool fp8_check_depth(uint64_t depth, uint64_t spared, const Fp8Contents *contents, Fp8Error *error);
