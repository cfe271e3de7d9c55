#include "core/dtype.h"

#include <ctype.h>

#include "base/checked.h"
#include "base/names.h"

static const Fp8Dtype dtypes[] = {
    {"bf16", "bfloat16", "BF16", NULL, 16, FP8_BF16},
    {"f16", "fp16 float16 half", "F16", "f2", 16, FP8_F16},
    {"f32", "fp32 float32 float", "F32", "f4", 32, FP8_F32},
    {"f64", "fp64 float64 double", "F64", "f8", 64, FP8_F64},
    {"e4m3", "fp8 e4m3fn float8_e4m3fn fp8_e4m3 fp8_e4m3fn f8_e4m3", "F8_E4M3", NULL, 8, FP8_E4M3},
    {"e5m2", "float8_e5m2 fp8_e5m2 f8_e5m2", "F8_E5M2", NULL, 8, FP8_E5M2},
    {"e4m3fnuz", "float8_e4m3fnuz f8_e4m3fnuz", "F8_E4M3FNUZ", NULL, 8, FP8_E4M3FNUZ},
    {"e5m2fnuz", "float8_e5m2fnuz f8_e5m2fnuz", "F8_E5M2FNUZ", NULL, 8, FP8_E5M2FNUZ},
    {"e8m0", "float8_e8m0fnu f8_e8m0", "F8_E8M0", NULL, 8, FP8_E8M0},
    {"e4m7", "fp12", NULL, NULL, 12, FP8_E4M7},
    {"e3m2", "fp6 float6_e3m2fn f6_e3m2", "F6_E3M2", NULL, 6, FP8_E3M2},
    {"e2m3", "float6_e2m3fn f6_e2m3", "F6_E2M3", NULL, 6, FP8_E2M3},
    {"e2m1", "fp4 float4_e2m1fn", "F4", NULL, 4, FP8_E2M1},
    {"u8", "uint8", "U8", "u1", 8, FP8_NO_FORMAT},
    {"i8", "int8", "I8", "i1", 8, FP8_NO_FORMAT},
    {"u16", "uint16", "U16", "u2", 16, FP8_NO_FORMAT},
    {"i16", "int16", "I16", "i2", 16, FP8_NO_FORMAT},
    {"u32", "uint32", "U32", "u4", 32, FP8_NO_FORMAT},
    {"i32", "int32", "I32", "i4", 32, FP8_NO_FORMAT},
    {"u64", "uint64", "U64", "u8", 64, FP8_NO_FORMAT},
    {"i64", "int64", "I64", "i8", 64, FP8_NO_FORMAT},
    {"c64", "complex64", "C64", "c8", 64, FP8_NO_FORMAT},
    {"bool", "", "BOOL", "b1", 8, FP8_NO_FORMAT},
    // Codes that scales go with. Files hold them in the plain integers above.
    {"int8", "", NULL, NULL, 8, FP8_INT8},
    {"int4", "", NULL, NULL, 4, FP8_INT4},
};

const Fp8Dtype *fp8_dtype_named(const char *name) {
    char lower[32] = {0};
    if (fp8_starts_with(name, "torch."))
        name += strlen("torch.");
    for (size_t i = 0; name[i] && i + 1 < sizeof lower; i++)
        lower[i] = (char)tolower((unsigned char)name[i]);
    for (size_t i = 0; i < FP8_COUNT(dtypes); i++)
        if (!fp8_format_is_integer(dtypes[i].format) &&
            (fp8_equal(lower, dtypes[i].name) || fp8_matches_any(lower, dtypes[i].aliases)))
            return &dtypes[i];
    return NULL;
}

const Fp8Dtype *fp8_dtype_in_safetensors(const char *name) {
    for (size_t i = 0; i < FP8_COUNT(dtypes); i++)
        if (dtypes[i].safetensors && fp8_equal(name, dtypes[i].safetensors))
            return &dtypes[i];
    return NULL;
}

const Fp8Dtype *fp8_dtype_in_numpy(const char *kind_and_size) {
    for (size_t i = 0; i < FP8_COUNT(dtypes); i++)
        if (dtypes[i].numpy && fp8_equal(kind_and_size, dtypes[i].numpy))
            return &dtypes[i];
    return NULL;
}

const Fp8Dtype *fp8_dtype_of(Fp8Format format) {
    for (size_t i = 0; format && i < FP8_COUNT(dtypes); i++)
        if (dtypes[i].format == format)
            return &dtypes[i];
    return NULL;
}
