#include "arch/stacks.h"

#include <inttypes.h>

#include "base/checked.h"

typedef struct {
    const char *suffixes[2]; // of gate with up, and of down
    // Unless an engine is named, these model types keep their stacks, as transformers needs.
    const char *kept_in;
} Family;

static const char *const projection_names[] = {"gate_proj", "up_proj", "down_proj"};

static const Family families[] = {
    {{".experts.gate_up_proj", ".experts.down_proj"},

     "qwen3_vl_moe* llama4* gpt_oss"},
    {{".input_linear.weight", ".output_linear.weight"}, "*"},
};

static const Fp8Weight *find_stack(const Fp8Contents *contents, const char *name, size_t length,
                                   const char *suffix) {
    const Fp8Weight *weight = fp8_names_get_joined(&contents->stacks, name, length, suffix);
    return weight && weight->codes.format && !weight->restores_transposed ? weight : NULL;
}

// The shapes tell the order: [E, 2I, H] goes with [E, H, I], and [E, H, 2I] with [E, I, H].
static Fp8Stack stack_in(const Family *family, bool is_down, const Fp8Contents *contents,
                         const char *name) {
    const size_t length = strlen(name) - strlen(family->suffixes[is_down]);
    const Fp8Weight *gate_up = find_stack(contents, name, length, family->suffixes[0]);
    const Fp8Weight *down = find_stack(contents, name, length, family->suffixes[1]);
    if (!gate_up || !down)
        return (Fp8Stack){0};
    const uint64_t *a = gate_up->shape->dims;
    const uint64_t *b = down->shape->dims;
    const bool plain = a[1] == 2 * b[2] && a[2] == b[1];
    const bool has_scales = gate_up->scales.tensor || down->scales.tensor;
    if (!plain && (a[2] != 2 * b[1] || a[1] != b[2] || has_scales))
        return (Fp8Stack){0};
    return (Fp8Stack){.experts = is_down ? b[0] : a[0],
                      .projections = is_down ? 1 : 2,
                      .projection_names = projection_names + (is_down ? 2 : 0),
                      .prefix_length = length,
                      .transposed = !plain,
                      .is_split_by_default =
                          plain && !fp8_matches_any(contents->config.model_type, family->kept_in)};
}

const Fp8Stack fp8_no_stack = {0};

Fp8Stack fp8_stack_of(const Fp8Contents *contents, const Fp8Weight *weight) {
    for (size_t i = 0; weight->shape->rank == 3 && i < FP8_COUNT(families); i++)
        for (int is_down = 0; is_down < 2; is_down++)
            if (fp8_ends_with(weight->name, families[i].suffixes[is_down]))
                return stack_in(&families[i], is_down, contents, weight->name);
    return (Fp8Stack){0};
}

Fp8Shape fp8_stack_shape(const Fp8Weight *weight, const Fp8Stack *stack) {
    const uint64_t *dims = weight->shape->dims;
    return stack->transposed ? (Fp8Shape){3, {dims[0], dims[2], dims[1]}} : *weight->shape;
}

Fp8Shape fp8_stack_slice_shape(const Fp8Weight *weight, const Fp8Stack *stack) {
    const Fp8Shape shape = fp8_stack_shape(weight, stack);
    return (Fp8Shape){2, {shape.dims[1] / stack->projections, shape.dims[2]}};
}

const Fp8Weight *fp8_stack_by_rows(Fp8Arena *arena, const Fp8Weight *weight,
                                   const Fp8Stack *stack) {
    if (!stack->transposed)
        return weight;
    Fp8Weight *view = fp8_weight_of_plane(arena, weight->codes);
    const Fp8Shape shape = fp8_stack_shape(weight, stack);
    if (!view || !(view->shape = fp8_shape_keep(arena, &shape)))
        return NULL;
    view->codes.transposed_rows = shape.dims[1];
    view->codes.cols = shape.dims[2];
    return view;
}

const char *fp8_stack_slice_name(Fp8Arena *arena, const Fp8Weight *weight, const Fp8Stack *stack,
                                 uint64_t slice) {
    return fp8_arena_print(arena, "%.*s.experts.%" PRIu64 ".%s.weight", (int)stack->prefix_length,
                           weight->name, slice / stack->projections,
                           stack->projection_names[slice % stack->projections]);
}
