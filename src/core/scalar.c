#include "core/scalar.h"

#include "kernels/minifloat.h"

float fp8_scalar_value(Fp8Scalar scalar) {
    const Fp8Codec codec = fp8_codec(scalar.dtype->format);
    return scalar.dtype->bits == 32 ? fp8_float(scalar.bits)
                                    : fp8_decode(&codec, codec.family, scalar.bits);
}

Fp8Scalar fp8_scalar_at_least(const Fp8Dtype *dtype, double value) {
    uint32_t low = 0;
    for (uint32_t high = fp8_codec(dtype->format).infinity_code; low < high;) {
        const uint32_t middle = low + (high - low) / 2;
        if (fp8_scalar_value((Fp8Scalar){dtype, middle}) < value)
            low = middle + 1;
        else
            high = middle;
    }
    return (Fp8Scalar){dtype, low};
}
