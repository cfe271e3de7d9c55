// Where SwiGLU's gate and up lie, and the shape of its result.
#include "plan/builder.h"

#define RESULT_NAME "swiglu"

static bool takes(const Fp8Weight *weight) {
    return fp8_dtype_is_wide(weight->codes.tensor->dtype) && weight->codes.format != FP8_F64;
}

static bool fail_type(const Fp8Weight *weight, Fp8Error *error) {
    return FP8_FAIL(error, "it is %s, and swiglu takes f32, f16 and bf16; use fp8conv %s first",
                    fp8_weight_dtype(weight)->name, weight->layout ? "dequantize" : "convert") ||
           FP8_LOCATE(error, fp8_weight_path(weight), weight->name);
}

static bool halve(Fp8Item *item, Fp8Split split, Fp8Error *error) {
    Fp8Shape *shape = &item->shape;
    const uint32_t axis = split == FP8_SPLIT_FIRST || !shape->rank ? 0 : shape->rank - 1;
    if (!shape->rank || shape->dims[axis] % 2)
        return FP8_FAIL(error,
                        "its shape %s is odd along dimension %u, so it has no two halves; choose "
                        "another --split, or --exclude it",
                        fp8_shape_label(shape).text, axis) ||
               FP8_LOCATE(error, fp8_weight_path(item->weight), item->name);
    shape->dims[axis] /= 2;
    if (split == FP8_SPLIT_FIRST && shape->dims[0] == 1)
        memmove(shape->dims, shape->dims + 1, --shape->rank * sizeof *shape->dims);
    item->action = FP8_SWIGLUED;
    return true;
}

static bool find_named(Fp8Item **found, const Fp8Builder *builder, size_t first, const char *name) {
    for (size_t i = first; i < builder->plan->items.count; i++) {
        *found = builder->plan->items.items[i];
        if (fp8_equal((*found)->weight->name, name))
            return takes((*found)->weight) || fail_type((*found)->weight, builder->arena->error);
    }
    return FP8_FAIL_USAGE(builder->arena->error,
                          "there is no tensor named %s; fp8conv inspect lists them", name) ||
           FP8_LOCATE(builder->arena->error, builder->input->model.path, NULL);
}

static bool select_pair(Fp8Builder *builder, size_t first) {
    const Fp8SwigluRequest *request = &builder->request->swiglu;
    Fp8Item *gate;
    Fp8Item *up;
    if (!find_named(&gate, builder, first, request->gate) ||
        !find_named(&up, builder, first, request->up))
        return false;
    if (!fp8_shape_equal(&gate->shape, &up->shape) ||
        gate->weight->codes.format != up->weight->codes.format)
        return FP8_FAIL(builder->arena->error,
                        "it is %s of shape %s, and %s is %s of shape %s; gate and up must be alike",
                        fp8_weight_dtype(gate->weight)->name, fp8_shape_label(&gate->shape).text,
                        up->name, fp8_weight_dtype(up->weight)->name,
                        fp8_shape_label(&up->shape).text) ||
               FP8_LOCATE(builder->arena->error, fp8_weight_path(gate->weight), gate->name);
    up->action = FP8_DROPPED;
    up->reason = "the up of " RESULT_NAME;
    gate->action = FP8_SWIGLUED;
    gate->reason = NULL;
    gate->up = up->weight;
    gate->name = RESULT_NAME;
    return true;
}

bool fp8_swiglu_select(Fp8Builder *builder, size_t first_item) {
    const Fp8SwigluRequest *request = &builder->request->swiglu;
    for (size_t i = first_item; i < builder->plan->items.count; i++) {
        Fp8Item *item = builder->plan->items.items[i];
        const Fp8Weight *weight = item->weight;
        if (item->action == FP8_DROPPED || (item->reason && !weight->layout))
            continue;
        if (weight->layout || (!request->gate && weight->codes.format && !takes(weight)))
            return fail_type(weight, builder->arena->error);
        if (request->gate || !weight->codes.format)
            item->reason = request->gate ? "neither gate nor up" : "not a float";
        else if (!halve(item, request->split, builder->arena->error))
            return false;
    }
    return !request->gate || select_pair(builder, first_item);
}

bool fp8_swiglu_prepare(Fp8Task *task, Fp8Builder *builder, const Fp8Item *item) {
    const Fp8SwigluRequest *request = &builder->request->swiglu;
    const Fp8Dtype *from = item->weight->codes.tensor->dtype;
    const Fp8Dtype *to = builder->request->to ? builder->request->to : from;
    Fp8Swiglu *swiglu = FP8_NEW(builder->arena, Fp8Swiglu, 1);
    if (!swiglu)
        return false;
    *swiglu = (Fp8Swiglu){
        .enabled = true,
        .gated_by_sigmoid = request->has_alpha,
        .alpha = request->has_alpha ? request->alpha : 1,
        .limit = request->limit > 0 ? request->limit : INFINITY,
        .up_bias = request->up_bias != 0 ? request->up_bias : -0.0F,
        .step = fp8_codec(request->single_rounding || to->bits > 16 ? FP8_F32 : from->format),
        .result = fp8_codec(to->format)};
    task->swiglu = swiglu;
    task->second = (Fp8Operand){.weight = item->up ? item->up : item->weight};
    task->rereads = item->up == item->weight;
    if (item->up)
        return true;
    if (request->split == FP8_SPLIT_FIRST && item->weight->shape.rank > 1) {
        task->second.row = task->rows;
    } else if (request->split == FP8_SPLIT_INTERLEAVED) {
        task->pairing = FP8_PAIRED_INTERLEAVED;
    } else {
        task->pairing = FP8_PAIRED_BESIDE;
        task->second.col = task->cols;
    }
    return true;
}
