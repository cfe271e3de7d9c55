#include "core/tensor.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/checked.h"

const Fp8Shape *fp8_shape_keep(Fp8Arena *arena, const Fp8Shape *shape) {
    Fp8Shape plain;
    memset(&plain, 0, sizeof plain); // its padding is compared too
    plain.rank = shape->rank;
    memcpy(plain.dims, shape->dims, sizeof plain.dims);
    return fp8_arena_constant(arena, &plain, sizeof plain);
}

uint64_t fp8_shape_cols(const Fp8Shape *shape) {
    return shape->rank ? shape->dims[shape->rank - 1] : 1;
}

uint64_t fp8_shape_rows(const Fp8Shape *shape) {
    uint64_t rows = 1;
    for (uint32_t i = 0; i + 1 < shape->rank; i++)
        rows *= shape->dims[i];
    return rows;
}

uint64_t fp8_shape_elements(const Fp8Shape *shape) {
    return fp8_shape_rows(shape) * fp8_shape_cols(shape);
}

bool fp8_shape_equal(const Fp8Shape *a, const Fp8Shape *b) {
    return a->rank == b->rank && memcmp(a->dims, b->dims, a->rank * sizeof *a->dims) == 0;
}

bool fp8_shape_from_json(Fp8Shape *shape, const cJSON *array, Fp8Error *error) {
    *shape = (Fp8Shape){0};
    bool valid = cJSON_IsArray(array);
    FP8_JSON_EACH (item, array) {
        if (shape->rank == FP8_MAX_RANK)
            return FP8_FAIL(error, "its rank is over the limit of %d dimensions; reshape it",
                            FP8_MAX_RANK);
        valid &= fp8_json_size(&shape->dims[shape->rank++], item);
    }
    return valid ||
           FP8_FAIL(error, "its shape is not a list of sizes below 2^53, so the header is damaged; "
                           "download or write the file again");
}

Fp8Label fp8_shape_label(const Fp8Shape *shape) {
    Fp8Label label = {"["};
    size_t length = 1;
    for (uint32_t i = 0; i < shape->rank && length < sizeof label.text - 32; i++)
        length += (size_t)snprintf(label.text + length, sizeof label.text - length, "%s%" PRIu64,
                                   i ? ", " : "", shape->dims[i]);
    label.text[length] = ']';
    return label;
}

bool fp8_tensor_size(Fp8Tensor *tensor, Fp8Error *error) {
    uint64_t bound = fp8_divide_up(tensor->dtype->bits, 8);
    for (uint32_t i = 0; i < tensor->shape->rank; i++)
        if (!fp8_checked_multiply(&bound, bound, fp8_max(tensor->shape->dims[i], 1)))
            return FP8_FAIL(
                error,
                "its shape %s is too large: the limit is 2^53 bytes; check the file's header",
                fp8_shape_label(tensor->shape).text);
    const uint64_t bits = fp8_shape_elements(tensor->shape) * tensor->dtype->bits;
    tensor->bytes = bits / 8;
    return bits % 8 == 0 ||
           FP8_FAIL(error, "%s values of shape %s do not fill whole bytes; check the file's header",
                    tensor->dtype->name, fp8_shape_label(tensor->shape).text);
}

const char *fp8_pairs_get(const Fp8Pairs *pairs, const char *key) {
    for (size_t i = pairs->count; i-- > 0;)
        if (fp8_equal(pairs->items[i].key, key))
            return pairs->items[i].value;
    return NULL;
}
