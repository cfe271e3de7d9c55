// The element types that files hold, with their names in each container.
#pragma once

#include <stddef.h>

#include "kernels/formats.h"

typedef struct {
    const char *name;
    const char *aliases;     // separated by spaces
    const char *safetensors; // NULL where a container lacks the type
    const char *numpy;       // kind and size, as in "f4"
    uint32_t bits;
    Fp8Format format; // FP8_NO_FORMAT unless it is a real float, or the codes of a quantized weight
} Fp8Dtype;

// Each returns NULL if there is no such type.
const Fp8Dtype *fp8_dtype_named(const char *name); // in any case, or by an alias
const Fp8Dtype *fp8_dtype_in_safetensors(const char *name);
const Fp8Dtype *fp8_dtype_in_numpy(const char *kind_and_size);
const Fp8Dtype *fp8_dtype_of(Fp8Format format);

static inline bool fp8_format_is_integer(Fp8Format format) {
    return fp8_codec(format).family == FP8_FAMILY_INTEGER;
}

static inline bool fp8_dtype_is_wide(const Fp8Dtype *dtype) {
    return dtype->format && dtype->bits >= 16;
}

// f32, f16 or bf16.
static inline bool fp8_dtype_is_usual_float(const Fp8Dtype *dtype) {
    return fp8_dtype_is_wide(dtype) && dtype->bits <= 32;
}

static inline bool fp8_dtype_is_fp8(const Fp8Dtype *dtype) {
    return dtype->format && dtype->bits == 8 && dtype->format != FP8_E8M0 &&
           dtype->format != FP8_INT8;
}
