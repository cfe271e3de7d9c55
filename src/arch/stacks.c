#include "arch/stacks.h"

#include <inttypes.h>

#include "arch/fusion.h"

// Model types whose loaders take experts only as one stack.
#define STACKED_ONLY "qwen3_vl_moe* llama4* gpt_oss"

static bool stack_shape(Fp8Shape *shape, const Fp8Contents *contents, const char *name,
                        const char *part) {
    const Fp8Weight *weight =
        fp8_names_get_joined(&contents->stacks, name, fp8_experts_length(name), part);
    if (weight)
        *shape = weight->shape;
    return weight && weight->codes.format && !weight->restores_transposed;
}

// Only [E, 2I, H] with [E, H, I] is known to be rows of gate, then rows of up.
Fp8Stack fp8_stack_of(const Fp8Contents *contents, const Fp8Weight *weight) {
    const size_t length = fp8_experts_length(weight->name);
    Fp8Shape gate_up;
    Fp8Shape down;
    if (!length || weight->shape.rank != 3 ||
        fp8_matches_any(contents->config.model_type, STACKED_ONLY) ||
        !stack_shape(&gate_up, contents, weight->name, ".gate_up_proj") ||
        !stack_shape(&down, contents, weight->name, ".down_proj") ||
        gate_up.dims[1] != 2 * down.dims[2] || gate_up.dims[2] != down.dims[1])
        return (Fp8Stack){0};
    if (fp8_equal(weight->name + length, ".gate_up_proj"))
        return (Fp8Stack){gate_up.dims[0], 2, {"gate_proj", "up_proj"}};
    if (fp8_equal(weight->name + length, ".down_proj"))
        return (Fp8Stack){down.dims[0], 1, {"down_proj"}};
    return (Fp8Stack){0};
}

const char *fp8_stack_slice_name(Fp8Arena *arena, const Fp8Weight *weight, const Fp8Stack *stack,
                                 uint64_t slice) {
    return fp8_arena_print(arena, "%.*s.%" PRIu64 ".%s.weight",
                           (int)fp8_experts_length(weight->name), weight->name,
                           slice / stack->parts, stack->part_names[slice % stack->parts]);
}
