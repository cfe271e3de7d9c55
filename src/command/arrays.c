// The caller's arrays as an input of one weight, planned and run as a file would be.
#include <inttypes.h>

#include "base/checked.h"
#include "command/invocation.h"
#include "io/memory_sink.h"
#include "plan/recipes.h"

enum { VALUES, CODES, SCALES, GLOBAL_SCALE, ROLES };

static const char *const role_names[ROLES] = {"values", "codes", "scales", "global scale"};

_Static_assert(sizeof((Fp8Array){0}).shape == sizeof((Fp8Shape){0}).dims, "the ranks must agree");

typedef struct {
    Fp8Array *const *arrays;
    Fp8Arena arena;
    Fp8Request request;
    Fp8Tensor tensors[ROLES]; // without a dtype where the array has none
    Fp8Shape shapes[ROLES];
    Fp8File files[ROLES]; // one for each input, since a file has one source
    Fp8Weight weight;
    Fp8Checkpoint checkpoint;
    Fp8Contents contents;
    Fp8Input input;
    Fp8Plan plan;
} Conversion;

static bool take_array(Conversion *self, size_t role) {
    const Fp8Array *array = self->arrays[role];
    Fp8Tensor *tensor = &self->tensors[role];
    Fp8Error *error = self->arena.error;
    if (!array->dtype)
        return true;
    if (array->rank > FP8_MAX_RANK)
        return FP8_FAIL_USAGE(error, "%s: %" PRIu32 " dimensions are over the limit of %d",
                              role_names[role], array->rank, FP8_MAX_RANK);
    self->shapes[role].rank = array->rank;
    *tensor = (Fp8Tensor){.name = FP8_LONE_NAME,
                          .dtype = fp8_dtype_named(array->dtype),
                          .shape = &self->shapes[role],
                          .file = &self->files[role]};
    memcpy(self->shapes[role].dims, array->shape, array->rank * sizeof *array->shape);
    if (!tensor->dtype || tensor->dtype->bits % 8)
        return FP8_FAIL_USAGE(error, "%s: an array cannot have the type %s; packed codes are u8",
                              role_names[role], array->dtype);
    if (!fp8_tensor_size(tensor, error))
        return false;
    if (!tensor->bytes || !array->data)
        return FP8_FAIL_USAGE(error, "%s: the array is empty", role_names[role]);
    *tensor->file = (Fp8File){.path = "array", .name = "", .container = &fp8_raw, .lone = true};
    return fp8_source_of_memory(&tensor->file->source, "array", array->data, tensor->bytes, error);
}

static void describe(Fp8Array *array, const Fp8Tensor *tensor) {
    *array = (Fp8Array){0};
    if (!tensor)
        return;
    array->dtype = tensor->dtype->name;
    array->rank = tensor->shape->rank;
    memcpy(array->shape, tensor->shape->dims, array->rank * sizeof *array->shape);
}

// Not every library has the 8-bit floats, so bytes may stand for them.
static bool is_stored_alike(const Fp8Dtype *given, const Fp8Dtype *wanted, size_t role) {
    const Fp8Dtype *bytes = fp8_dtype_named("u8");
    return given == wanted || (given == bytes && wanted->bits == 8) ||
           (role == SCALES && wanted == bytes && given->format == FP8_E8M0);
}

// `wanted` is NULL for a plane that the format lacks.
static bool check_array(const Conversion *self, size_t role, const Fp8Tensor *wanted,
                        const Fp8Recipe *recipe) {
    const Fp8Tensor *given = &self->tensors[role];
    if (!wanted)
        return !given->dtype || FP8_FAIL_USAGE(self->arena.error, "%s has no %s; check --format",
                                               fp8_recipe_label(recipe).text, role_names[role]);
    if (!given->dtype)
        return FP8_FAIL_USAGE(self->arena.error, "%s needs its %s too",
                              fp8_recipe_label(recipe).text, role_names[role]);
    const bool is_single =
        fp8_shape_elements(given->shape) == 1 && fp8_shape_elements(wanted->shape) == 1;
    return (is_stored_alike(given->dtype, wanted->dtype, role) &&
            (is_single || fp8_shape_equal(given->shape, wanted->shape))) ||
           FP8_FAIL_USAGE(
               self->arena.error,
               "for %s of the shape %s, the %s must be %s %s, not %s %s; check --format, "
               "--scale and the shape",
               fp8_recipe_label(recipe).text, fp8_shape_label(self->weight.shape).text,
               role_names[role], wanted->dtype->name, fp8_shape_label(wanted->shape).text,
               given->dtype->name, fp8_shape_label(given->shape).text);
}

static bool weigh_values(Conversion *self) {
    const Fp8Tensor *values = &self->tensors[VALUES];
    if (!values->dtype || !(fp8_dtype_is_wide(values->dtype) || fp8_dtype_is_fp8(values->dtype)))
        return FP8_FAIL_USAGE(self->arena.error, "the values must be floats, not %s",
                              values->dtype ? values->dtype->name : "of no type");
    self->weight =
        (Fp8Weight){.name = values->name, .shape = values->shape, .codes = fp8_plane_of(values)};
    // As in a file, FP8 values are a plain cast of bf16.
    if (fp8_dtype_is_fp8(values->dtype)) {
        self->weight.layout = "plain";
        self->weight.original = fp8_dtype_of(FP8_BF16);
    }
    return true;
}

// The recipe describes the input here, so it leaves the request.
static bool weigh_codes(Conversion *self) {
    Fp8Tensor *tensors = self->tensors;
    Fp8Tensor *values = &tensors[VALUES];
    Fp8Recipe recipe = self->request.recipe;
    if (!tensors[CODES].dtype || !tensors[SCALES].dtype)
        return FP8_FAIL_USAGE(self->arena.error, "dequantize needs both codes and scales");
    if (!values->dtype) {
        Fp8Shape *shape = &self->shapes[VALUES];
        *shape = self->shapes[CODES];
        *values = (Fp8Tensor){.dtype = fp8_dtype_of(FP8_F32), .shape = shape};
        if (shape->rank)
            shape->dims[shape->rank - 1] =
                fp8_shape_cols(shape) * 8 / fp8_dtype_of(recipe.scheme->element)->bits;
    }
    if (!fp8_dtype_is_wide(values->dtype))
        return FP8_FAIL_USAGE(self->arena.error, "the values must be f64, f32, f16 or bf16, not %s",
                              values->dtype->name);
    // As quantize would have chosen.
    const Fp8Weight dense = {.shape = values->shape, .codes = {.tensor = &tensors[CODES]}};
    recipe = fp8_recipe_in(
        &fp8_native, &recipe,
        &(Fp8Descriptions){.items = &(Fp8Description){.weight = &dense, .stack = &fp8_no_stack},
                           .count = 1});
    if (!recipe.scale_format)
        recipe.scale_format = fp8_dtype_is_usual_float(tensors[SCALES].dtype)
                                  ? tensors[SCALES].dtype->format
                                  : FP8_F32;
    Fp8Weight *weight = &self->weight;
    Fp8Storage storage;
    *weight = (Fp8Weight){.name = FP8_LONE_NAME, .shape = values->shape, .original = values->dtype};
    if (!fp8_layout_arrange(weight, &storage, &self->arena, &fp8_native, &recipe) ||
        !check_array(self, CODES, &storage.codes, &recipe) ||
        !check_array(self, SCALES, &storage.scales, &recipe) ||
        !check_array(self, GLOBAL_SCALE, storage.global.name ? &storage.global : NULL, &recipe))
        return false;
    weight->codes.tensor = &tensors[CODES];
    weight->scales.tensor = &tensors[SCALES];
    weight->global = storage.global.name ? &tensors[GLOBAL_SCALE] : NULL;
    self->request.recipe = (Fp8Recipe){0};
    return true;
}

static bool make_plan(Conversion *self) {
    Fp8Arena *arena = &self->arena;
    Fp8File *file = self->weight.codes.tensor->file;
    Fp8Model *model = &self->input.model;
    self->contents =
        (Fp8Contents){.checkpoint = &self->checkpoint, .config = {.method = "", .model_type = ""}};
    self->input = (Fp8Input){{.path = file->path, .arena = arena}, &self->contents};
    self->request.container = &fp8_safetensors;
    if (!FP8_APPEND(arena, self->contents.weights, &self->weight) ||
        !FP8_APPEND(arena, self->checkpoint.files, file) ||
        !FP8_APPEND(arena, model->opened, file) ||
        !FP8_APPEND(arena, model->checkpoints, &self->checkpoint) ||
        !fp8_plan_conversion(&self->plan, arena, &self->input, &self->request))
        return false;
    // Advice on files and engines says nothing about an array.
    self->plan.choices.notes = (Fp8Findings){0};
    return true;
}

// The product lists its tensors in the order of the roles from `first` on.
static const Fp8Tensor *planned(const Conversion *self, size_t first, size_t role) {
    const Fp8Tensors *tensors = &self->plan.products.items[0].tensors;
    return role - first < tensors->count ? tensors->items[role - first] : NULL;
}

static bool execute(Conversion *self, Fp8Invocation *invocation, size_t first) {
    Fp8MemoryPlace places[ROLES];
    size_t count = 0;
    for (const Fp8Tensor *tensor; (tensor = planned(self, first, first + count)); count++)
        places[count] =
            (Fp8MemoryPlace){tensor->offset, tensor->bytes, self->arrays[first + count]->data};
    Fp8SinkSet *sinks = fp8_memory_sinks(&self->arena, places, count);
    Fp8Results results;
    return sinks && fp8_results_start(&results, &self->arena, &self->plan) &&
           fp8_execute(&results, &invocation->runner, &self->arena, &self->plan, sinks) &&
           fp8_results_note_values(&self->plan, &self->arena, &results) &&
           fp8_report_add_findings(invocation->report, &self->plan.choices.notes, FP8_BROKEN) &&
           fp8_report_add_rows(invocation->report, &self->plan, &results, true);
}

static bool quantize(Conversion *self, Fp8Invocation *invocation, Fp8InputReport *entry) {
    // Bytes, as for the other narrow formats, and not the words of compressed-tensors.
    if (self->request.recipe.scheme->element == FP8_INT4)
        self->request.recipe.layout = fp8_native.name;
    if (!weigh_values(self) || !make_plan(self))
        return false;
    invocation->report->recipe = entry->recipe = self->plan.choices.target.recipe;
    entry->is_planned = true;
    const bool computes = self->tensors[CODES].dtype;
    for (size_t role = CODES; role < ROLES; role++)
        if (!computes)
            describe(self->arrays[role], planned(self, CODES, role));
        else if (!check_array(self, role, planned(self, CODES, role), &entry->recipe))
            return false;
    return !computes || execute(self, invocation, CODES);
}

static bool dequantize(Conversion *self, Fp8Invocation *invocation) {
    const bool computes = self->tensors[VALUES].dtype;
    if (!weigh_codes(self))
        return false;
    if (!computes)
        describe(self->arrays[VALUES], &self->tensors[VALUES]);
    return !computes || (make_plan(self) && execute(self, invocation, VALUES));
}

bool fp8_invocation_arrays(Fp8Invocation *invocation, Fp8InputReport *entry) {
    Conversion self = {.arrays = invocation->arrays,
                       .arena = {.error = invocation->report->arena->error},
                       .request = invocation->settings->request};
    bool ok = true;
    for (size_t role = 0; ok && role < ROLES; role++)
        ok = take_array(&self, role);
    ok = ok && (self.request.command == FP8_QUANTIZE ? quantize(&self, invocation, entry)
                                                     : dequantize(&self, invocation));
    for (size_t role = 0; role < ROLES; role++)
        fp8_source_close(self.files[role].source);
    fp8_arena_free(&self.arena);
    entry->outcome = ok ? FP8_OUTCOME_OK : FP8_OUTCOME_FAILED;
    return ok;
}
