// What a weight is to its model, as far as its name and shape tell.
#pragma once

#include "layout/detect.h"

// All but linear layers stay wide by default. Names are tried against these in order.
typedef enum {
    FP8_LAYER_LINEAR,
    FP8_LAYER_BIAS,
    FP8_LAYER_NORM,
    FP8_LAYER_HEAD,
    FP8_LAYER_CONDITIONING,
    FP8_LAYER_EMBEDDING,
    FP8_LAYER_ROUTER,
    FP8_LAYER_RECURRENT,
    FP8_LAYER_MTP,
    FP8_LAYER_MLA_DOWN,
    FP8_LAYER_INDEXER_KEY,
    FP8_LAYER_COMPRESSOR,
    FP8_LAYER_CONV1D,
    FP8_LAYER_ADAPTER,
    FP8_LAYER_AUTOENCODER,
    FP8_LAYER_KEPT_IN_F32,
    FP8_LAYER_NOT_MATRIX,
    FP8_LAYER_UNLISTED,
    FP8_LAYER_TOWER,
    FP8_LAYER_CONVOLUTION,
    FP8_LAYER_PARAMETER,
    FP8_LAYER_STACK,        // of experts, under the names that engines know
    FP8_LAYER_MODULE_STACK, // likewise, but named like a linear layer
    FP8_LAYER_OTHER_STACK,
} Fp8LayerKind;

typedef enum {
    FP8_ROLE_LINEAR,     // a linear layer, so loaders must be told that it is wide
    FP8_ROLE_TOWER,      // likewise, and loaders may rename what lies below its tower
    FP8_ROLE_NOT_LINEAR, // loaders would misread it if it were quantized
} Fp8Role;

Fp8LayerKind fp8_layer_kind(const Fp8Contents *contents, const Fp8Weight *weight);

// FP8_LAYER_LINEAR if the layout can treat such a layer as one; else `kind`.
Fp8LayerKind fp8_layer_kind_in(const Fp8Layout *layout, Fp8LayerKind kind, bool has_config,
                               bool takes_stack);

static inline bool fp8_layer_is_stack(Fp8LayerKind kind) {
    return kind >= FP8_LAYER_STACK;
}

const char *fp8_layer_kind_name(Fp8LayerKind kind);
Fp8Role fp8_layer_role(Fp8LayerKind kind);

// The length of a name up to the end of the tower that it lies in; 0 if there is none.
size_t fp8_tower_length(const char *name);
