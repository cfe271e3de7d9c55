#include "plan/swiglu.h"

static bool takes(const Fp8Weight *weight) {
    return fp8_dtype_is_wide(weight->codes.tensor->dtype) && weight->codes.format != FP8_F64;
}

static bool fail_type(const Fp8Weight *weight, Fp8Error *error) {
    return FP8_FAIL(error, "it is %s, and swiglu takes f32, f16 and bf16; use fp8conv %s first",
                    fp8_weight_dtype(weight)->name, weight->layout ? "dequantize" : "convert") ||
           FP8_LOCATE_WEIGHT(error, weight);
}

// Returns the formula, with the weight as both operands. NULL if memory ran out.
static Fp8Task *apply(Fp8Decision *decision, Fp8Arena *arena, const Fp8Request *request) {
    const Fp8SwigluRequest *swiglu = &request->swiglu;
    const Fp8Dtype *from = decision->weight->codes.tensor->dtype;
    const Fp8Dtype *to = request->to ? request->to : from;
    Fp8Task *formula = FP8_NEW(arena, Fp8Task, 1);
    decision->action = FP8_SWIGLUED;
    decision->reason = FP8_NO_REASON;
    decision->formula = formula;
    if (formula)
        *formula = (Fp8Task){
            .transform = {.kind = FP8_TRANSFORM_SWIGLU,
                          .swiglu = {.alpha = swiglu->has_alpha ? swiglu->alpha : 1,
                                     .limit = swiglu->limit > 0 ? swiglu->limit : INFINITY,
                                     .up_bias = swiglu->up_bias != 0 ? swiglu->up_bias : -0.0F,
                                     .gated_by_sigmoid = swiglu->has_alpha,
                                     .step = swiglu->single_rounding || to->bits > 16
                                                 ? FP8_F32
                                                 : from->format,
                                     .result = to->format},
                          .overflow = FP8_OVERFLOW_NONFINITE},
            .operands = {{.weight = decision->weight}, {.weight = decision->weight}}};
    return formula;
}

static bool halve(Fp8Decision *decision, Fp8Arena *arena, const Fp8Request *request) {
    const Fp8Halves split = request->swiglu.split;
    Fp8Shape shape = *decision->shape;
    const uint32_t axis = split == FP8_HALVES_FIRST || !shape.rank ? 0 : shape.rank - 1;
    if (!shape.rank || shape.dims[axis] % 2)
        return FP8_FAIL(arena->error,
                        "its shape %s is odd along dimension %u, so it has no two halves; choose "
                        "another --split, or --exclude it",
                        fp8_shape_label(&shape).text, axis);
    shape.dims[axis] /= 2;
    if (split == FP8_HALVES_FIRST && shape.dims[0] == 1)
        memmove(shape.dims, shape.dims + 1, --shape.rank * sizeof *shape.dims);
    Fp8Task *formula = apply(decision, arena, request);
    if (!formula || !(decision->shape = fp8_shape_keep(arena, &shape)))
        return false;
    if (split == FP8_HALVES_FIRST && decision->weight->shape->rank > 1) {
        formula->operands[1].row = fp8_shape_rows(&shape);
    } else if (split == FP8_HALVES_INTERLEAVED) {
        formula->transform.arrangement = FP8_OPERANDS_INTERLEAVED;
    } else {
        formula->transform.arrangement = FP8_OPERANDS_BESIDE;
        formula->operands[1].col = fp8_shape_cols(&shape);
    }
    return true;
}

bool fp8_swiglu_decide(Fp8Decision *decision, Fp8Arena *arena, const Fp8Request *request,
                       bool excluded) {
    const Fp8Weight *weight = decision->weight;
    const bool named = request->swiglu.gate;
    if (weight->layout || (!excluded && !named && weight->codes.format && !takes(weight)))
        return fail_type(weight, arena->error);
    decision->reason = excluded                ? FP8_REASON_EXCLUDED
                       : named                 ? FP8_REASON_NO_OPERAND
                       : !weight->codes.format ? FP8_REASON_NOT_FLOAT
                                               : FP8_NO_REASON;
    return decision->reason || halve(decision, arena, request);
}

static bool find_named(Fp8Decision **found, const Fp8Decisions *decisions, const char *name,
                       Fp8Error *error) {
    for (*found = decisions->items; *found < decisions->items + decisions->count; ++*found)
        if (fp8_equal((*found)->weight->name, name))
            return takes((*found)->weight) || fail_type((*found)->weight, error);
    return FP8_FAIL_USAGE(error, "there is no tensor named %s; fp8conv inspect lists them", name);
}

bool fp8_swiglu_pair(Fp8Decisions *decisions, Fp8Arena *arena, const Fp8Request *request) {
    Fp8Decision *gate;
    Fp8Decision *up;
    if (!request->swiglu.gate)
        return true;
    if (!find_named(&gate, decisions, request->swiglu.gate, arena->error) ||
        !find_named(&up, decisions, request->swiglu.up, arena->error))
        return false;
    if (!fp8_shape_equal(gate->shape, up->shape) ||
        gate->weight->codes.format != up->weight->codes.format)
        return FP8_FAIL(arena->error,
                        "it is %s of shape %s, and %s is %s of shape %s; gate and up must be alike",
                        fp8_weight_dtype(gate->weight)->name, fp8_shape_label(gate->shape).text,
                        up->name, fp8_weight_dtype(up->weight)->name,
                        fp8_shape_label(up->shape).text) ||
               FP8_LOCATE_WEIGHT(arena->error, gate->weight);
    up->action = FP8_DROPPED;
    up->reason = FP8_REASON_SECOND_OPERAND;
    gate->name = "swiglu";
    Fp8Task *formula = apply(gate, arena, request);
    if (formula) {
        formula->operands[1].weight = up->weight;
        formula->rereads = up == gate;
    }
    return formula;
}
