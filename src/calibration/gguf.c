#include "calibration/gguf.h"

#include <inttypes.h>

#include "base/checked.h"

enum {
    USUAL_ALIGNMENT = 32,
    MOST_DIMENSIONS = 4,
    MOST_VALUES = 100000, // of keys, and of strings in all arrays
    TENSOR_F32 = 0,
    VALUE_U32 = 4,
    VALUE_STRING = 8,
    VALUE_ARRAY = 9,
};

// By type; 0 for strings and arrays.
static const uint8_t value_bytes[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

typedef struct {
    Fp8Cursor *cursor;
    uint64_t alignment, values;
    bool is_imatrix;
} Header;

bool fp8_gguf_probe(const uint8_t *head, size_t size) {
    return size >= 4 && memcmp(head, "GGUF", 4) == 0;
}

static bool fail_damaged(const Fp8Cursor *cursor, const char *what) {
    return FP8_FAIL(cursor->arena->error, "it is damaged: %s" FP8_FETCH_AGAIN, what);
}

static bool fail_other_kind(const Fp8Cursor *cursor) {
    return FP8_FAIL(cursor->arena->error, "it is a GGUF file but no imatrix; --calibration takes "
                                          "what llama-imatrix or fp8conv-calibrate writes");
}

static bool count_values(Header *self, uint64_t count) {
    return (fp8_checked_add(&self->values, self->values, count) && self->values <= MOST_VALUES) ||
           FP8_FAIL(self->cursor->arena->error,
                    "it has more keys and strings than the limit of %d, so it is no imatrix",
                    MOST_VALUES);
}

static bool skip_value(Header *self, uint64_t type) {
    Fp8Cursor *cursor = self->cursor;
    uint64_t count = 1;
    if (type == VALUE_ARRAY &&
        (!fp8_cursor_number(&type, cursor, 4) || !fp8_cursor_number(&count, cursor, 8)))
        return false;
    if (type >= FP8_COUNT(value_bytes) || type == VALUE_ARRAY)
        return fail_damaged(cursor, "a key has an unknown type");
    if (type != VALUE_STRING)
        return fp8_cursor_skip(cursor, count, value_bytes[type]);
    bool ok = count_values(self, count);
    for (uint64_t length; ok && count; count--)
        ok = fp8_cursor_number(&length, cursor, 8) && fp8_cursor_skip(cursor, length, 1);
    return ok;
}

static bool read_key(Header *self) {
    Fp8Cursor *cursor = self->cursor;
    const char *key;
    uint64_t type;
    if (!fp8_cursor_name(&key, cursor, 8) || !fp8_cursor_number(&type, cursor, 4))
        return false;
    if (type == VALUE_U32 && fp8_equal(key, "general.alignment"))
        return fp8_cursor_number(&self->alignment, cursor, 4) &&
               (__builtin_popcountll(self->alignment) == 1 ||
                fail_damaged(cursor, "its alignment is no power of two"));
    if (type != VALUE_STRING || !fp8_equal(key, "general.type"))
        return skip_value(self, type);
    const char *kind;
    return fp8_cursor_name(&kind, cursor, 8) &&
           ((self->is_imatrix = fp8_equal(kind, "imatrix")) || fail_other_kind(cursor));
}

// Its offset is left relative to the start of the data.
static bool read_tensor(Fp8Tensor *tensor, Fp8Cursor *cursor) {
    uint64_t rank;
    uint64_t type;
    if (!fp8_cursor_name(&tensor->name, cursor, 8) || !fp8_cursor_number(&rank, cursor, 4))
        return false;
    if (rank > MOST_DIMENSIONS)
        return fail_damaged(cursor, "a tensor has more dimensions than the limit of 4");
    Fp8Shape shape = {.rank = (uint32_t)rank};
    while (rank)
        if (!fp8_cursor_number(&shape.dims[--rank], cursor, 8))
            return false;
    tensor->dtype = fp8_dtype_named("f32");
    return (tensor->shape = fp8_shape_keep(cursor->arena, &shape)) &&
           fp8_cursor_number(&type, cursor, 4) && fp8_cursor_number(&tensor->offset, cursor, 8) &&
           (type == TENSOR_F32 || fail_damaged(cursor, "a tensor is not f32")) &&
           fp8_tensor_size(tensor, cursor->arena->error);
}

static bool skip_padded(const Header *self, uint64_t bytes) {
    Fp8Cursor *cursor = self->cursor;
    return fp8_cursor_skip(cursor, bytes, 1) &&
           fp8_cursor_skip(cursor, fp8_round_up(cursor->offset, self->alignment) - cursor->offset,
                           1);
}

static bool place_tensors(const Header *self, const Fp8Tensors *tensors) {
    Fp8Cursor *cursor = self->cursor;
    bool ok = skip_padded(self, 0);
    const uint64_t start = cursor->offset;
    for (size_t i = 0; ok && i < tensors->count; i++) {
        Fp8Tensor *tensor = tensors->items[i];
        if (tensor->offset != cursor->offset - start)
            return fail_damaged(cursor, "its tensors overlap or leave holes");
        tensor->offset = cursor->offset;
        ok = skip_padded(self, tensor->bytes);
    }
    return ok;
}

bool fp8_gguf_list_imatrix(Fp8Tensors *tensors, Fp8Cursor *cursor) {
    Fp8Arena *arena = cursor->arena;
    Header self = {.cursor = cursor, .alignment = USUAL_ALIGNMENT};
    uint64_t version;
    uint64_t count;
    uint64_t keys;
    if (!fp8_cursor_skip(cursor, 4, 1) || !fp8_cursor_number(&version, cursor, 4))
        return false;
    if (version != 2 && version != 3)
        return FP8_FAIL(arena->error,
                        "it is GGUF version %" PRIu64 ", and fp8conv reads little-endian versions "
                        "2 and 3; upgrade fp8conv, or make the file again",
                        version);
    bool ok = fp8_cursor_number(&count, cursor, 8) && fp8_cursor_number(&keys, cursor, 8) &&
              count_values(&self, keys);
    for (; ok && keys; keys--)
        ok = read_key(&self);
    if (!ok || !self.is_imatrix)
        return ok && fail_other_kind(cursor);
    if (count > FP8_MOST_IMATRIX_TENSORS)
        return FP8_FAIL(arena->error, "it has more tensors than the limit of %d" FP8_FETCH_AGAIN,
                        FP8_MOST_IMATRIX_TENSORS);
    for (; ok && count; count--) {
        Fp8Tensor *tensor = FP8_NEW(arena, Fp8Tensor, 1);
        ok = tensor && read_tensor(tensor, cursor) && FP8_APPEND(arena, *tensors, tensor);
    }
    return ok && place_tensors(&self, tensors);
}
