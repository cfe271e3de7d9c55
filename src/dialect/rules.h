// What tensor names tell about a model: which weights loaders keep wide, and which they fuse.
#ifndef FP8_DIALECT_RULES_H
#define FP8_DIALECT_RULES_H

#include "dialect/detect.h"
#include "dialect/layout.h"

typedef enum {
    FP8_ROLE_LINEAR,     // a linear layer, so loaders must be told that it is wide
    FP8_ROLE_TOWER,      // likewise, and loaders may rename what lies below its tower
    FP8_ROLE_NOT_LINEAR, // loaders would misread it if it were quantized
} Fp8Role;

typedef struct {
    const char *reason;
    Fp8Role role;
    const char *globs;       // on the tensor's name with a dot before it
    const char *model_types; // NULL for all; "?" stands for a checkpoint without one
    const char *layouts;     // NULL for all
} Fp8Rule;

typedef struct {
    const Fp8Contents *contents;
    const Fp8Layout *layout;
    Fp8Arena *arena;
    Fp8Names verdicts; // a cache: a layer's experts all get the same one
} Fp8Rules;

// The rule that keeps a weight wide, or NULL if it is one to quantize.
const Fp8Rule *fp8_rule_for(Fp8Rules *rules, const Fp8Weight *weight);

// The length of a name up to the end of the tower that it lies in; 0 if there is none.
size_t fp8_tower_length(const char *name);

// The length of a name up to the end of ".experts", for a routed expert; else 0.
size_t fp8_experts_length(const char *name);

// Layers that engines concatenate have equal keys: a prefix of the name, and a label.
typedef struct {
    const char *name;
    size_t prefix_length;
    const char *label; // NULL for a layer that is fused with none
} Fp8FusionKey;

Fp8FusionKey fp8_fusion_key(const char *name);

// Likewise for layers that must be all quantized or all wide, which takes in a layer's experts.
Fp8FusionKey fp8_selection_key(const char *name);

// Tables by key. Finding gives NULL for a key without a label. Joining gives the value that the key
// has already, else `value`, which it then gets; NULL if memory ran out.
void *fp8_fusion_find(const Fp8Names *groups, Fp8FusionKey key);
void *fp8_fusion_join(Fp8Names *groups, Fp8Arena *arena, Fp8FusionKey key, const void *value);

// Experts stacked as [experts, out, in] go to engines as one tensor per expert and part.
typedef struct {
    uint64_t experts, parts; // both 0 if the weight is no such stack
    const char *part_names[2];
} Fp8Stack;

static inline Fp8Shape fp8_stack_slice_shape(const Fp8Weight *weight, const Fp8Stack *stack) {
    return (Fp8Shape){2, {weight->shape.dims[1] / stack->parts, weight->shape.dims[2]}};
}

Fp8Stack fp8_stack_of(const Fp8Contents *contents, const Fp8Weight *weight);
const char *fp8_stack_slice_name(Fp8Arena *arena, const Fp8Weight *weight, const Fp8Stack *stack,
                                 uint64_t slice);

#endif
