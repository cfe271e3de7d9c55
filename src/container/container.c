#include "container/container.h"

#include <strings.h>

#include "base/checked.h"
#include "container/foreign.h"

// safetensors comes first, since its length field can mimic any magic number.
static const Fp8Container *const containers[] = {&fp8_safetensors, &fp8_npy, &fp8_npz, &fp8_pytorch,
                                                 &fp8_raw};

const Fp8Container *fp8_container_named(const char *name) {
    for (size_t i = 0; i < FP8_COUNT(containers); i++)
        if (containers[i]->lay_out && strcasecmp(name, containers[i]->name) == 0)
            return containers[i];
    return NULL;
}

static size_t length_without_gz(const char *path) {
    return strlen(path) - (fp8_has_extension(path, ".gz") ? strlen(".gz") : 0);
}

static bool drop_extension(size_t *stem_length, const char *path, const char *extension) {
    const size_t length = strlen(extension);
    const bool has_it =
        *stem_length >= length && strncasecmp(path + *stem_length - length, extension, length) == 0;
    *stem_length -= has_it ? length : 0;
    return has_it;
}

static const Fp8Container *split_extension(const char *path, size_t *stem_length) {
    *stem_length = length_without_gz(path);
    for (size_t i = 0; i < FP8_COUNT(containers); i++)
        for (size_t k = 0; k < 2 && containers[i]->extensions[k]; k++)
            if (drop_extension(stem_length, path, containers[i]->extensions[k]))
                return containers[i];
    return NULL;
}

const Fp8Container *fp8_container_for_path(const char *path) {
    size_t unused;
    return split_extension(path, &unused);
}

size_t fp8_container_stem_length(const char *path) {
    size_t length;
    split_extension(path, &length);
    return length;
}

size_t fp8_pytorch_stem_length(const char *path) {
    static const char *const extensions[] = {".bin", ".pt", ".pth", ".ckpt", ".pth.tar"};
    size_t length = length_without_gz(path);
    for (size_t i = 0; i < FP8_COUNT(extensions); i++)
        if (drop_extension(&length, path, extensions[i]))
            return length;
    return 0;
}

static bool is_gzip(const uint8_t *head, size_t size) {
    return size >= 4 && memcmp(head, "\x1F\x8B\x08", 3) == 0 && head[3] < 0x20;
}

// Raw values may start like anything.
static bool is_exactly_as_described(Fp8Source *source, const Fp8ReadOptions *options,
                                    Fp8Error *error) {
    if (!options->dtype || !options->shape || fp8_source_is_stream(source))
        return false;
    Fp8Tensor tensor = {.dtype = options->dtype, .shape = options->shape};
    uint64_t size;
    return fp8_tensor_size(&tensor, error) && fp8_source_size(source, &size, error) &&
           size == tensor.bytes;
}

static bool recognise(Fp8File *file, const Fp8ReadOptions *options, bool may_be_gzip,
                      Fp8Error *error) {
    if (is_exactly_as_described(file->source, options, error)) {
        file->container = &fp8_raw;
        return true;
    }
    uint8_t head[FP8_PEEK_BYTES + 1] = {0};
    size_t size;
    if (!fp8_source_read_some(file->source, head, FP8_PEEK_BYTES, 0, true, &size, error))
        return false;
    for (size_t i = 0; i < FP8_COUNT(containers) && !file->container; i++)
        if (containers[i]->probe && containers[i]->probe(head, size))
            file->container = containers[i];
    // Raw values can pass safetensors' loose probe by chance, but not with a key after the brace.
    if (file->container == &fp8_safetensors && options->dtype && head[9] != '"')
        file->container = NULL;
    if (file->container == &fp8_pytorch && options->dtype) {
        file->container = NULL;
        file->remark = "it starts like a PyTorch file, but --dtype has all its bytes read as raw "
                       "values; leave that out to read its tensors";
    }
    if (file->container)
        return true;
    if (may_be_gzip && is_gzip(head, size))
        return fp8_source_gunzip(&file->source, error) && recognise(file, options, false, error);
    file->container = &fp8_raw;
    return options->dtype || fp8_fail_foreign(head, size, error);
}

bool fp8_container_read(Fp8File *file, Fp8Arena *arena, const Fp8ReadOptions *options) {
    Fp8Error *error = arena->error;
    bool ok = recognise(file, options, true, error);
    if (ok && file->container != &fp8_raw && options->shape && !options->describes_if_needed)
        ok = FP8_FAIL_USAGE(error, "--shape is for raw input, and this is %s; leave it out",
                            file->container->name);
    if (ok && file->container == &fp8_safetensors && options->dtype &&
        !options->describes_if_needed)
        ok = FP8_FAIL_USAGE(error, "--dtype is for raw and NumPy input, and safetensors states its "
                                   "own types; use --to to name the output's type");
    return (ok && file->container->list(file, arena, options)) ||
           FP8_LOCATE(error, file->path, NULL);
}

// Whoever reads one layer's small tensor will read the other layers' too.
static void announce_its_kind(const Fp8Tensor *tensor) {
    enum { LARGEST = 4096 };
    const char *kind = strrchr(tensor->name, '.');
    for (size_t i = 0; kind && i < tensor->file->tensors.count; i++) {
        const Fp8Tensor *other = tensor->file->tensors.items[i];
        if (other->bytes <= LARGEST && fp8_ends_with(other->name, kind))
            fp8_source_will_read(other->file->source, other->offset, other->bytes);
    }
}

bool fp8_tensor_read_small(void *bytes, const Fp8Tensor *tensor, Fp8Error *error) {
    Fp8Remote *remote = fp8_source_remote(tensor->file->source);
    if (remote && !fp8_remote_expects(remote, tensor->offset))
        announce_its_kind(tensor);
    return fp8_source_read(tensor->file->source, bytes, tensor->bytes, tensor->offset, true, error);
}

Fp8Tensor *fp8_file_add_tensor(Fp8File *file, Fp8Arena *arena, const Fp8Tensor *tensor) {
    Fp8Tensor *copy = FP8_NEW(arena, Fp8Tensor, 1);
    if (!copy)
        return NULL;
    *copy = *tensor;
    copy->file = file;
    if (!(copy->shape = fp8_shape_keep(arena, tensor->shape)))
        return NULL;
    if (!fp8_tensor_size(copy, arena->error)) {
        fp8_error_locate(arena->error, file->path, tensor->name);
        return NULL;
    }
    return FP8_APPEND(arena, file->tensors, copy) ? copy : NULL;
}

bool fp8_file_require_one_tensor(const Fp8File *file, Fp8Error *error) {
    return file->tensors.count == 1 ||
           FP8_FAIL_USAGE(error,
                          "%s output holds exactly one tensor, and the result has %zu, counting "
                          "scales; write .safetensors or .npz, or pick a wide tensor with --only",
                          file->container->name, file->tensors.count);
}

uint8_t *fp8_framing_add_literal(Fp8Framing *framing, Fp8Arena *arena, const void *bytes,
                                 size_t size) {
    uint8_t *copy = (uint8_t *)fp8_arena_copy(arena, bytes, size);
    if (!copy || !FP8_APPEND(arena, framing->literals, (Fp8Extent){framing->bytes, copy, size}))
        return NULL;
    framing->bytes += size;
    return copy;
}

bool fp8_framing_add_tensor(Fp8Framing *framing, Fp8Tensor *tensor, Fp8Error *error) {
    tensor->offset = framing->bytes;
    return fp8_checked_add(&framing->bytes, framing->bytes, tensor->bytes) ||
           FP8_FAIL(error, "the output would be over the limit of 2^53 bytes; convert a part");
}
