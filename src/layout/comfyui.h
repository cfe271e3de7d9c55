// What ComfyUI's files say about their layers: in the metadata, or in a marker tensor beside each.
#pragma once

#include "layout/layout.h"

#define FP8_COMFY_SUFFIX ".comfy_quant"
#define FP8_COMFY_LEGACY_MARKER "scaled_fp8" // the end of a tensor's name in older files
#define FP8_COMFY_MARKERS \
    FP8_COMFY_LEGACY_MARKER " *." FP8_COMFY_LEGACY_MARKER " *" FP8_COMFY_SUFFIX

// Empty when zeroed.
typedef struct {
    Fp8Names formats;        // by module; "convrot" for any rotated layer
    Fp8Names full_precision; // the modules that must not multiply in FP8 or FP4
    FP8_LIST(const Fp8Tensor *) legacy_markers;
} Fp8ComfyLayers;

// Reads all of a small tensor.
typedef bool Fp8TensorReader(void *bytes, const Fp8Tensor *tensor, Fp8Error *error);

bool fp8_comfy_read_metadata(Fp8ComfyLayers *layers, Fp8Arena *arena, const Fp8File *file);
bool fp8_comfy_read_marker(Fp8ComfyLayers *layers, Fp8Arena *arena, const Fp8Tensor *tensor,
                           Fp8TensorReader *read); // if it is one

static inline bool fp8_comfy_has_layers(const Fp8ComfyLayers *layers) {
    return layers->formats.count || layers->legacy_markers.count;
}

const char *fp8_comfy_format_of(const Fp8ComfyLayers *layers, const char *name); // NULL if unlisted
const char *fp8_comfy_marks_of(const Fp8ComfyLayers *layers, const char *name);  // or NULL
bool fp8_comfy_expects_scale(const Fp8ComfyLayers *layers, const Fp8Tensor *codes);

// Refuses a format that is unknown, and gives codes that are stored as bytes their type.
bool fp8_comfy_read_format(Fp8Weight *weight, const char *format, Fp8Error *error);

// Arranges the planes of a weight as that format has them.
bool fp8_comfy_apply(Fp8Weight *weight, const char *format, Fp8Error *error);
