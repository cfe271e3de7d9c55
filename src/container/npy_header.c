#include "container/npy_header.h"

#include <inttypes.h>

#include "base/checked.h"
#include "core/recipe.h"

static size_t text_offset(const uint8_t *prefix) {
    return prefix[6] == 1 ? 10 : 12;
}

static bool fail_damaged(Fp8Error *error) {
    return FP8_FAIL(error, "its NumPy header is damaged; save the array again with numpy.save");
}

bool fp8_npy_data_offset(size_t *offset, const uint8_t *prefix, Fp8Error *error) {
    if (memcmp(prefix, FP8_NPY_MAGIC, 6) != 0)
        return fail_damaged(error);
    if (prefix[6] < 1 || prefix[6] > 3 || prefix[7] != 0)
        return FP8_FAIL(error,
                        "it is .npy version %d.%d, and only 1.0 to 3.0 are known; save it again "
                        "with numpy.save",
                        prefix[6], prefix[7]);
    const uint64_t length = fp8_load_le(prefix + 8, (int)text_offset(prefix) - 8);
    if (length > FP8_NPY_MAX_HEADER_BYTES)
        return FP8_FAIL(error,
                        "its NumPy header claims %" PRIu64
                        " bytes, and the limit is %d; save a plain array with numpy.save",
                        length, FP8_NPY_MAX_HEADER_BYTES);
    *offset = text_offset(prefix) + length;
    return *offset >= FP8_NPY_PREFIX_BYTES || fail_damaged(error);
}

static bool accept(const char **cursor, const char *token) {
    *cursor += strspn(*cursor, " \t\r\n");
    if (!fp8_starts_with(*cursor, token))
        return false;
    *cursor += strlen(token);
    return true;
}

static bool parse_string(Fp8Label *string, const char **cursor) {
    (void)accept(cursor, "u");
    const char quote = **cursor;
    const char *end = quote == '\'' || quote == '"' ? strchr(*cursor + 1, quote) : NULL;
    if (!end)
        return false;
    *string = fp8_label("%.*s", (int)(end - *cursor - 1), *cursor + 1);
    *cursor = end + 1;
    return true;
}

static bool parse_shape(Fp8Shape *shape, const char **cursor, Fp8Error *error) {
    *shape = (Fp8Shape){0};
    if (!accept(cursor, "("))
        return fail_damaged(error);
    bool separated = true;
    while (!accept(cursor, ")")) {
        if (shape->rank == FP8_MAX_RANK)
            return FP8_FAIL(error, "its rank is over the limit of %d dimensions; reshape it",
                            FP8_MAX_RANK);
        if (!separated || !fp8_parse_count(&shape->dims[shape->rank++], cursor))
            return fail_damaged(error);
        (void)accept(cursor, "L"); // Python 2's long
        separated = accept(cursor, ",");
    }
    return separated || shape->rank > 1 || fail_damaged(error);
}

static bool resolve_type(Fp8NpyHeader *header, const char *descr, const Fp8Dtype *given,
                         Fp8Error *error) {
    const char *type = descr + (*descr && strchr("<>|=", *descr));
    if (*type == 'O')
        return FP8_FAIL(error, "it is a NumPy object array, which is a pickle and can run code "
                               "when loaded; save a numeric array instead, with astype");
    // ml_dtypes saves its types as void, and float8_e5m2 as a float of one byte.
    const uint32_t opaque_bits = fp8_matches_any(type, "V1 f1") ? 8
                                 : fp8_equal(type, "V2")        ? 16
                                                                : 0;
    const Fp8Dtype *stated = fp8_dtype_in_numpy(type);
    if (!stated && strlen(type) > 3)
        stated = fp8_dtype_named(type);
    const bool is_unsigned = stated && stated->numpy && stated->numpy[0] == 'u';
    if (given && given->bits == (is_unsigned ? stated->bits : opaque_bits))
        stated = given;
    else if (fp8_equal(type, "f1"))
        stated = fp8_dtype_of(FP8_E5M2);
    if (!stated && opaque_bits)
        return FP8_FAIL(error, "its type %s is opaque; name it with --dtype, such as --dtype %s",
                        descr, opaque_bits == 8 ? "e4m3" : "bf16");
    if (!stated || stated->bits < 8 || stated->bits % 8)
        return FP8_FAIL(error, "its NumPy type %s is not supported; save floats or integers",
                        descr);
    header->dtype = stated;
    header->big_endian = *descr == '>' && stated->bits > 8;
    return true;
}

bool fp8_npy_parse(Fp8NpyHeader *header, const uint8_t *bytes, const Fp8Dtype *given,
                   Fp8Error *error) {
    enum { DESCR = 1, ORDER = 2, SHAPE = 4 };
    const char *cursor = (const char *)bytes + text_offset(bytes);
    Fp8Label descr = {""};
    unsigned seen = 0;
    if (!accept(&cursor, "{"))
        return fail_damaged(error);
    for (bool separated = true; !accept(&cursor, "}"); separated = accept(&cursor, ",")) {
        Fp8Label key;
        if (!separated || !parse_string(&key, &cursor) || !accept(&cursor, ":"))
            return fail_damaged(error);
        if (fp8_equal(key.text, "shape")) {
            if (!parse_shape(&header->shape, &cursor, error))
                return false;
            seen |= SHAPE;
        } else if (fp8_equal(key.text, "fortran_order")) {
            header->fortran_order = accept(&cursor, "True");
            if (!header->fortran_order && !accept(&cursor, "False"))
                return fail_damaged(error);
            seen |= ORDER;
        } else if (accept(&cursor, "[")) {
            return FP8_FAIL(error, "it is a structured NumPy array; save each field on its own");
        } else if (fp8_equal(key.text, "descr") && parse_string(&descr, &cursor)) {
            seen |= DESCR;
        } else {
            return fail_damaged(error);
        }
    }
    if (seen != (DESCR | ORDER | SHAPE))
        return fail_damaged(error);
    uint32_t long_dims = 0;
    for (uint32_t i = 0; i < header->shape.rank; i++)
        long_dims += header->shape.dims[i] > 1;
    header->fortran_order &= long_dims > 1;
    return resolve_type(header, descr.text, given, error);
}

bool fp8_npy_write_header(Fp8Text *text, const Fp8Tensor *tensor, Fp8Error *error) {
    const Fp8Dtype *dtype = tensor->dtype;
    if (!dtype->numpy && dtype->bits != 8)
        return FP8_FAIL_USAGE(error, "NumPy has no %s; use --to f32, or write .safetensors",
                              dtype->name) ||
               FP8_LOCATE(error, NULL, tensor->name);
    const size_t start = text->size;
    fp8_text_append(text, FP8_NPY_MAGIC "\1\0\0\0", 10);
    fp8_text_print(text, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                   dtype->bits == 8 ? '|' : '<', dtype->numpy ? dtype->numpy : "u1");
    for (uint32_t i = 0; i < tensor->shape->rank; i++)
        fp8_text_print(text, "%s%" PRIu64, i ? ", " : "", tensor->shape->dims[i]);
    fp8_text_add(text, tensor->shape->rank == 1 ? ",), }" : "), }");
    fp8_text_print(text, "%*s\n", (int)(63 - (text->size - start) % 64), "");
    if (text->failed)
        return FP8_FAIL_MEMORY(error);
    fp8_store_le((uint8_t *)text->bytes + start + 8, text->size - start - 10, 2);
    return true;
}
