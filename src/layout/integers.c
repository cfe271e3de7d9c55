#include "layout/integers.h"

#include "base/checked.h"
#include "layout/config.h"

// A module's tensors, by what follows its name. Those that a method lacks are NULL.
typedef struct {
    const Fp8Layout *layout;
    const char *codes, *type, *scales, *zeros, *order, *shape;
    Fp8Weave codes_weave, zeros_weave; // scales are transposed if the codes are
} Storage;

// clang-format off
static const Storage storages[] = {
    {&fp8_compressed_tensors, ".weight", "i8", ".weight_scale", ".weight_zero_point",
     ".weight_g_idx", NULL, {FP8_UNPACKED, false, false}, {FP8_UNPACKED, false, false}},
    {&fp8_compressed_tensors, ".weight_packed", "i32", ".weight_scale", ".weight_zero_point",
     ".weight_g_idx", ".weight_shape", {FP8_PACKS_COLS, false, false}, {FP8_PACKS_ROWS, false, false}},
    {&fp8_gptq, ".qweight", "i32", ".scales", ".qzeros",
     ".g_idx", NULL, {FP8_PACKS_COLS, true, false}, {FP8_PACKS_ROWS, true, false}},
    {&fp8_awq, ".qweight", "i32", ".scales", ".qzeros",
     NULL, NULL, {FP8_PACKS_ROWS, true, true}, {FP8_PACKS_ROWS, true, true}},
};
// clang-format on

typedef struct {
    const Storage *storage;
    const Fp8Tensor *codes, *scales, *zeros, *order, *shape;
    uint64_t stated[2]; // the contents of `shape`
    const char *module;
    Fp8Error *error;
} Module;

static const Fp8Tensor *find(const Module *module, const Fp8Names *tensors, const char *suffix) {
    return suffix ? fp8_names_get_joined(tensors, module->module, strlen(module->module), suffix)
                  : NULL;
}

static bool has_type(const Fp8Tensor *tensor, const char *names) {
    return fp8_matches_any(tensor->dtype->name, names);
}

static bool fail_missing(const Module *module, const char *suffix) {
    return FP8_FAIL(module->error,
                    "%s%s is missing, so its values cannot be known; " FP8_IF_ONE_SHARD,
                    module->module, suffix);
}

static bool fail_misshapen(const Module *module, const Fp8Tensor *tensor) {
    return FP8_FAIL(module->error,
                    "%s is misshapen: %s has no %s of shape %s in that place; " FP8_START_OVER,
                    tensor->name, module->storage->layout->name, tensor->dtype->name,
                    fp8_shape_label(tensor->shape).text);
}

static bool read_shape(Module *module, Fp8TensorReader *read) {
    const Fp8Tensor *shape = module->shape;
    if (!shape)
        return !module->storage->shape || fail_missing(module, module->storage->shape);
    if (!has_type(shape, "i32 i64") || fp8_shape_elements(shape->shape) != 2)
        return fail_misshapen(module, shape);
    uint8_t bytes[sizeof module->stated];
    if (!read(bytes, shape, module->error))
        return false;
    const size_t size = shape->bytes / 2;
    for (size_t i = 0; i < 2; i++)
        module->stated[i] = fp8_min(fp8_load_le(bytes + i * size, (int)size), FP8_MAX_SIZE);
    return true;
}

static bool check_types(const Module *module) {
    if (!module->scales)
        return fail_missing(module, module->storage->scales);
    if (!has_type(module->codes, module->storage->type) || module->codes->shape->rank != 2)
        return fail_misshapen(module, module->codes);
    if (!fp8_dtype_is_usual_float(module->scales->dtype))
        return fail_misshapen(module, module->scales);
    return !module->order || (has_type(module->order, "i32") && module->order->shape->rank == 1) ||
           fail_misshapen(module, module->order);
}

// One scale, or one for each row, may lack its dimensions of 1.
static bool fits(const Fp8Grid *grid) {
    const Fp8Shape expected = fp8_grid_shape(grid);
    const Fp8Shape *actual = grid->tensor->shape;
    return fp8_shape_equal(actual, &expected) || (actual->rank < 2 && expected.dims[1] == 1 &&
                                                  fp8_shape_elements(actual) == expected.dims[0]);
}

static Fp8Grid codes_grid(const Module *module, uint32_t bits) {
    const Fp8Weave weave = module->storage->codes_weave;
    const uint64_t *dims = module->codes->shape->dims;
    Fp8Grid grid = {module->codes, weave, weave.axis ? bits : 8, dims[weave.transposed],
                    dims[!weave.transposed]};
    uint64_t *packed = weave.axis == FP8_PACKS_ROWS ? &grid.rows : &grid.cols;
    if (weave.axis)
        *packed = *packed * 32 / bits;
    if (module->shape) {
        grid.rows = module->stated[0];
        grid.cols = module->stated[1];
    }
    return grid;
}

// Whether the tensors have the types and shapes of this kind of weight.
static bool try_kind(Fp8Packing *packing, const Module *module, const Fp8Declared *kind) {
    const Fp8Grid codes = codes_grid(module, kind->bits);
    // Writers differ in whether elements straddle words, which only whole runs tell apart.
    if (!codes.rows || !codes.cols || !fits(&codes) || (32 % codes.bits && codes.cols % 32) ||
        (module->order && module->order->shape->dims[0] != codes.cols))
        return false;
    const Fp8Block block = {fp8_min(kind->block.rows, codes.rows),
                            fp8_min(kind->block.cols, codes.cols)};
    *packing =
        (Fp8Packing){.codes = codes,
                     .scales = {module->scales, (Fp8Weave){.transposed = codes.weave.transposed},
                                module->scales->dtype->bits, fp8_divide_up(codes.rows, block.rows),
                                fp8_divide_up(codes.cols, block.cols)},
                     .zero_rule = kind->zero_rule,
                     .block = block,
                     .order = module->order,
                     .may_reorder = kind->order != FP8_IN_ORDER,
                     .is_symmetric = kind->is_symmetric};
    if (kind->has_zeros && module->zeros) {
        const bool in_bytes = has_type(module->zeros, "i8") && !codes.weave.transposed;
        packing->zeros =
            (Fp8Grid){module->zeros, in_bytes ? (Fp8Weave){0} : module->storage->zeros_weave,
                      in_bytes ? 8 : codes.bits, packing->scales.rows, packing->scales.cols};
        if (!(in_bytes || (packing->zeros.weave.axis && has_type(module->zeros, "i32"))) ||
            !fits(&packing->zeros))
            return false;
    }
    return fits(&packing->scales);
}

static const char *lacking_for(const Module *module, const Fp8Declared *kind,
                               const Fp8Packing *packing) {
    return kind->has_zeros && !module->zeros ? module->storage->zeros
           : kind->order == FP8_REORDERED && !module->order && packing->scales.cols > 1
               ? module->storage->order
               : NULL;
}

// Shapes tell which of the config's kinds a weight is of, so no pattern has to be matched.
static const Fp8Declared *choose_kind(Fp8Packing *packing, const Module *module,
                                      const Fp8Config *config) {
    const Fp8Declared *found = NULL;
    const char *lacking = NULL;
    for (size_t i = 0; i < config->declared.count; i++) {
        const Fp8Declared *kind = &config->declared.items[i];
        Fp8Packing tried;
        if (!kind->is_integer || !try_kind(&tried, module, kind))
            continue;
        if (lacking_for(module, kind, &tried)) {
            lacking = lacking_for(module, kind, &tried);
            continue;
        }
        if (found && (tried.codes.bits != packing->codes.bits ||
                      !fp8_block_equal(tried.block, packing->block))) {
            (void)FP8_FAIL(module->error, "its layout is ambiguous: it fits two of the config's "
                                          "widths or group sizes; " FP8_START_OVER);
            return NULL;
        }
        const bool may_reorder = tried.may_reorder || (found && packing->may_reorder);
        const bool is_symmetric = tried.is_symmetric && (!found || packing->is_symmetric);
        if (!found || kind->has_zeros) {
            found = kind;
            *packing = tried;
        }
        packing->may_reorder = may_reorder;
        packing->is_symmetric = is_symmetric;
    }
    if (!found && lacking)
        fail_missing(module, lacking);
    else if (!found)
        (void)FP8_FAIL(module->error,
                       "it is misshapen: its codes %s, scales %s and other tensors fit no width "
                       "and group size in the config; correct that, or " FP8_START_OVER,
                       fp8_shape_label(module->codes->shape).text,
                       fp8_shape_label(module->scales->shape).text);
    return found;
}

// The format as which kernels read the codes where they lie; none if they cannot.
static Fp8Format format_for_kernels(const Fp8Packing *packing) {
    const Fp8Grid *codes = &packing->codes;
    if (packing->zeros.tensor || packing->order || codes->weave.transposed)
        return FP8_NO_FORMAT;
    return !codes->weave.axis                         ? FP8_INT8
           : codes->bits == 4 && codes->cols % 8 == 0 ? FP8_INT4
                                                      : FP8_NO_FORMAT;
}

static bool describe(Fp8Weight *weight, Fp8Arena *arena, const Module *module,
                     const Fp8Config *config) {
    Fp8Packing *packing = FP8_NEW(arena, Fp8Packing, 1);
    const Fp8Declared *kind = packing ? choose_kind(packing, module, config) : NULL;
    if (!kind)
        return false;
    const Fp8Format format = format_for_kernels(packing);
    const Fp8Shape *shape =
        fp8_shape_keep(arena, &(Fp8Shape){2, {packing->codes.rows, packing->codes.cols}});
    if (!shape)
        return false;
    weight->shape = shape;
    weight->codes = (Fp8Plane){.tensor = module->codes,
                               .format = format ? format : FP8_F32,
                               .cols = packing->codes.cols,
                               .packing = format ? NULL : packing};
    // Zero points that the config does not announce are left to be checked as strangers.
    weight->extras[FP8_ZERO_POINTS] = packing->zeros.tensor;
    weight->restores_transposed = packing->codes.weave.transposed &&
                                  fp8_matches_any(config->model_type, FP8_CONV1D_MODELS) &&
                                  fp8_matches_any(weight->name, FP8_CONV1D_LAYERS);
    fp8_weight_set_block(weight, kind->block);
    return true;
}

static const Storage *storage_of(const Fp8Tensor *tensor, const Fp8Config *config) {
    bool has_integers = false;
    for (size_t i = 0; i < config->declared.count; i++)
        has_integers |= config->declared.items[i].is_integer;
    // compressed-tensors gives floats the same names.
    for (const Storage *at = storages; has_integers && at < storages + FP8_COUNT(storages); at++)
        if (at->layout == config->layout && fp8_ends_with(tensor->name, at->codes) &&
            (has_type(tensor, at->type) || !at->layout->has_groups))
            return at;
    return NULL;
}

bool fp8_find_integers(Fp8Weight *weight, Fp8Arena *arena, const Fp8Names *tensors,
                       const Fp8Config *config, Fp8TensorReader *read) {
    const Fp8Tensor *codes = weight->codes.tensor;
    const Storage *storage = config->is_refused ? NULL : storage_of(codes, config);
    if (!storage)
        return true;
    const size_t length = strlen(codes->name) - strlen(storage->codes);
    Module module = {storage, codes, .module = fp8_arena_copy(arena, codes->name, length),
                     .error = arena->error};
    const char *name = fp8_arena_join(arena, codes->name, length, ".weight");
    if (!module.module || !name ||
        !(weight->extras = FP8_NEW(arena, const Fp8Tensor *, FP8_EXTRAS)))
        return false;
    weight->layout = storage->layout->name;
    weight->name = name;
    module.scales = find(&module, tensors, storage->scales);
    module.zeros = weight->extras[FP8_ZERO_POINTS] = find(&module, tensors, storage->zeros);
    module.order = weight->extras[FP8_COLUMN_GROUPS] = find(&module, tensors, storage->order);
    module.shape = weight->extras[FP8_STATED_SHAPE] = find(&module, tensors, storage->shape);
    if (module.scales)
        weight->scales = fp8_plane_of(module.scales);
    const Fp8Tensor *namesake = fp8_names_get(tensors, name);
    if (namesake && namesake != codes)
        return FP8_FAIL(arena->error,
                        "its layout is ambiguous: %s is there too; remove the one that is wrong",
                        name);
    return check_types(&module) && read_shape(&module, read) &&
           describe(weight, arena, &module, config);
}
