#include "container/torch_tensor.h"

#include "base/checked.h"

#define REBUILD "torch._utils._rebuild_"
#define PARAMETER "torch.nn.parameter.Parameter"
#define SUBCLASS "torch._tensor._rebuild_from_type* torch.tensor._rebuild_from_type*"

enum { MOST_WRAPPERS = 4 };

typedef Fp8PickleValue Value;

static const struct {
    const char *globs, *dtype;
    uint32_t element_bytes;
} storages[] = {
    {"*.FloatStorage", "f32", 4},
    {"*.HalfStorage", "f16", 2},
    {"*.BFloat16Storage", "bf16", 2},
    {"*.DoubleStorage", "f64", 8},
    {"*.LongStorage", "i64", 8},
    {"*.IntStorage", "i32", 4},
    {"*.ShortStorage", "i16", 2},
    {"*.CharStorage", "i8", 1},
    {"*.ByteStorage *UntypedStorage", "u8", 1},
    {"*.BoolStorage", "bool", 1},
    {"*.ComplexFloatStorage", "c64", 8},
    {"*.ComplexDoubleStorage", NULL, 16},
    {"*.QInt32Storage", NULL, 4},
    {"*.QInt8Storage *.QUInt8Storage *.QUInt4x2Storage *.QUInt2x4Storage", NULL, 1},
};

static const struct {
    const char *globs, *what, *remedy;
} unreadable[] = {
    {REBUILD "qtensor", "one of PyTorch's own quantized tensors", "save its dequantize()"},
    {REBUILD "sparse*", "a sparse tensor", "save its to_dense()"},
    {REBUILD "nested*", "a nested tensor", "save its parts"},
    {REBUILD "meta*", "a meta tensor, which has no values", "load the weights before saving"},
    {REBUILD "device* " REBUILD "xla*", "another device's tensor", "save its cpu()"},
    {"*", "no plain tensor", "save it as one"},
};

static bool fail_malformed(Fp8Error *error) {
    return FP8_FAIL(error, "its pickle describes a tensor or a storage in a way that PyTorch does "
                           "not, " FP8_PICKLE_DAMAGED);
}

// The old format names a module's class by a persistent id that also has its source code.
static bool is_class_id(const Value *value) {
    return value->kind == FP8_PICKLE_PERSISTENT &&
           fp8_equal(fp8_pickle_string(fp8_pickle_item(value->arguments, 0)), "module");
}

const char *fp8_torch_class_of(const Fp8PickleValue *value) {
    const Value *callee = value->callee;
    return fp8_pickle_global(callee && is_class_id(callee) ? fp8_pickle_item(callee->arguments, 1)
                                                           : callee);
}

bool fp8_torch_is_data(const Fp8PickleValue *value) {
    return value->kind == FP8_PICKLE_PERSISTENT
               ? !is_class_id(value)
               : fp8_matches_any(fp8_pickle_global(value->callee), REBUILD
                                 "* " PARAMETER " " SUBCLASS " torch.storage._load_from_bytes");
}

// The id is ("storage", class, key, device, count), and in the old format then None or a part of
// it: (key, offset, count).
bool fp8_torch_storage(Fp8TorchStorage *storage, const Fp8PickleValue *value, Fp8Error *error) {
    const Value *id = value && value->kind == FP8_PICKLE_PERSISTENT ? value->arguments : NULL;
    *storage = (Fp8TorchStorage){.key = fp8_pickle_string(fp8_pickle_item(id, 2)),
                                 .class_name = fp8_pickle_global(fp8_pickle_item(id, 1))};
    uint64_t count;
    if (!fp8_equal(fp8_pickle_string(fp8_pickle_item(id, 0)), "storage") || !*storage->key ||
        !fp8_pickle_size(&count, fp8_pickle_item(id, 4)))
        return fail_malformed(error);
    for (size_t i = 0; i < FP8_COUNT(storages) && !storage->element_bytes; i++)
        if (fp8_starts_with(storage->class_name, "torch.") &&
            fp8_matches_any(storage->class_name, storages[i].globs)) {
            storage->dtype = storages[i].dtype ? fp8_dtype_named(storages[i].dtype) : NULL;
            storage->element_bytes = storages[i].element_bytes;
        }
    const uint64_t size = storage->element_bytes;
    if (!size)
        return FP8_FAIL(error, "it has a storage of the unknown class %s; save plain tensors",
                        storage->class_name);
    const Value *part = fp8_pickle_item(id, 5);
    uint64_t first = 0, used = count;
    if (!fp8_checked_multiply(&storage->bytes, count, size) ||
        (part && part->kind != FP8_PICKLE_NONE &&
         (!fp8_pickle_size(&first, fp8_pickle_item(part, 1)) ||
          !fp8_pickle_size(&used, fp8_pickle_item(part, 2)) || first + used > count)))
        return fail_malformed(error);
    storage->part = (Fp8Range){first * size, (first + used) * size};
    return true;
}

static bool read_sizes(Fp8Shape *sizes, const Value *tuple, Fp8Error *error) {
    if (tuple && fp8_equal(fp8_pickle_global(tuple->callee), "torch.Size"))
        tuple = fp8_pickle_item(tuple->arguments, 0);
    if (!tuple || tuple->kind != FP8_PICKLE_TUPLE)
        return fail_malformed(error);
    if (tuple->items.count > FP8_MAX_RANK)
        return FP8_FAIL(error, "its rank is over the limit of %d dimensions; reshape it",
                        FP8_MAX_RANK);
    for (*sizes = (Fp8Shape){0}; sizes->rank < tuple->items.count; sizes->rank++)
        if (!fp8_pickle_size(&sizes->dims[sizes->rank], tuple->items.items[sizes->rank]))
            return fail_malformed(error);
    return true;
}

// `named` is the dtype among the arguments, or NULL.
static bool read_type(Fp8TorchTensor *tensor, const Value *named, Fp8Error *error) {
    const char *name = named ? fp8_pickle_global(named) : tensor->storage.class_name;
    const bool packed = fp8_equal(name, "torch.float4_e2m1fn_x2") && tensor->shape.rank;
    tensor->dtype = packed  ? fp8_dtype_of(FP8_E2M1)
                    : named ? fp8_dtype_named(name)
                            : tensor->storage.dtype;
    if (!tensor->dtype || (!packed && tensor->dtype->bits % 8))
        return FP8_FAIL(error, "safetensors has no type for its %s; save it in another", name);
    tensor->view.element_bytes = packed ? 1 : tensor->dtype->bits / 8;
    if (packed)
        tensor->shape.dims[tensor->shape.rank - 1] *= 2;
    return true;
}

// PyTorch negates and conjugates lazily, and saves the flags with the bytes as they were.
static bool read_flags(Fp8TorchTensor *tensor, const Value *flags, Fp8Error *error) {
    if (!flags || flags->kind == FP8_PICKLE_NONE)
        return true;
    if (flags->kind != FP8_PICKLE_DICT || flags->items.count > 4)
        return fail_malformed(error);
    const bool is_complex = fp8_equal(tensor->dtype->name, "c64");
    const uint64_t sign = UINT64_C(1) << (tensor->dtype->bits - 1);
    for (size_t i = 0; i < flags->items.count; i += 2) {
        const char *flag = fp8_pickle_string(flags->items.items[i]);
        // As in PyTorch, a flag counts by being there.
        if (fp8_equal(flag, "conj") && is_complex)
            tensor->view.flipped_bits ^= sign;
        else if (fp8_equal(flag, "neg") && (is_complex || fp8_dtype_is_wide(tensor->dtype)))
            tensor->view.flipped_bits ^= sign | (is_complex ? sign >> 32 : 0);
        else
            return FP8_FAIL(error,
                            "it has the flag \"%s\", which cannot be applied to %s; save a clone() "
                            "of it",
                            flag, tensor->dtype->name);
    }
    return true;
}

// The arguments are the storage, offset, sizes, strides, requires_grad and hooks, in version 3 the
// dtype, and perhaps flags.
static bool read_plain(Fp8TorchTensor *tensor, const Value *arguments, bool names_type,
                       Fp8Error *error) {
    Fp8Strided *view = &tensor->view;
    const Value *type = names_type ? fp8_pickle_item(arguments, 6) : NULL;
    Fp8Shape strides;
    uint64_t first, span;
    if (!fp8_torch_storage(&tensor->storage, fp8_pickle_item(arguments, 0), error) ||
        !read_sizes(&view->shape, fp8_pickle_item(arguments, 2), error) ||
        !read_sizes(&strides, fp8_pickle_item(arguments, 3), error))
        return false;
    if (!fp8_pickle_size(&first, fp8_pickle_item(arguments, 1)) ||
        strides.rank != view->shape.rank || (names_type && !type))
        return fail_malformed(error);
    tensor->shape = view->shape;
    memcpy(view->strides, strides.dims, sizeof view->strides);
    if (!read_type(tensor, type, error) ||
        !read_flags(tensor, fp8_pickle_item(arguments, names_type ? 7 : 6), error))
        return false;
    view->offset = tensor->storage.part.begin + first * view->element_bytes;
    return (fp8_strided_span(&span, view) &&
            (!span || view->offset + span <= tensor->storage.part.end)) ||
           FP8_FAIL(error, "it reaches past the end of its storage, " FP8_PICKLE_DAMAGED);
}

static bool fail_unreadable(const char *function, Fp8Error *error) {
    size_t row = 0;
    while (row + 1 < FP8_COUNT(unreadable) && !fp8_matches_any(function, unreadable[row].globs))
        row++;
    return FP8_FAIL(error, "it is %s (%s), which only PyTorch can rebuild; %s",
                    unreadable[row].what, *function ? function : "a bare storage",
                    unreadable[row].remedy);
}

static bool fail_subclass(const char *name, Fp8Error *error) {
    return FP8_FAIL(error,
                    "it is of the tensor subclass %s, whose values only its own code knows; save "
                    "it as a plain tensor",
                    name);
}

bool fp8_torch_tensor(Fp8TorchTensor *tensor, const Fp8PickleValue *value, Fp8Error *error) {
    *tensor = (Fp8TorchTensor){0};
    const char *function = fp8_pickle_global(value->callee);
    const Value *arguments = value->arguments;
    for (int depth = 0; depth < MOST_WRAPPERS; depth++) {
        const Value *first = fp8_pickle_item(arguments, 0);
        // A state would replace what the arguments say.
        if (value->state)
            return fail_unreadable(function, error);
        if (fp8_matches_any(function, REBUILD "tensor " REBUILD "tensor_v2 " REBUILD "tensor_v3"))
            return read_plain(tensor, arguments, fp8_ends_with(function, "3"), error);
        if (fp8_equal(function, REBUILD "wrapper_subclass"))
            return fail_subclass(fp8_pickle_global(first), error);
        if (first && fp8_matches_any(function, REBUILD "parameter* " PARAMETER)) {
            value = first;
            function = fp8_pickle_global(value->callee);
            arguments = value->arguments;
        } else if (fp8_matches_any(function, SUBCLASS)) {
            // A plain tensor with attributes is saved so too.
            const char *name = fp8_pickle_global(fp8_pickle_item(arguments, 1));
            if (!fp8_matches_any(name, "torch.Tensor " PARAMETER))
                return fail_subclass(name, error);
            function = fp8_pickle_global(first);
            arguments = fp8_pickle_item(arguments, 2);
        } else {
            return fail_unreadable(function, error);
        }
    }
    return fail_malformed(error);
}
