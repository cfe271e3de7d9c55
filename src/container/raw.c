// Bare little-endian values, described by --dtype and --shape.
#include <inttypes.h>

#include "container/container.h"

static bool list(Fp8File *file, Fp8Arena *arena, const Fp8ReadOptions *options) {
    Fp8Error *error = arena->error;
    Fp8Shape shape = {.rank = 1};
    const Fp8Tensor tensor = {.name = FP8_LONE_NAME, .dtype = options->dtype, .shape = &shape};
    file->lone = true;
    file->endless =
        !options->shape && options->may_be_endless && fp8_source_is_stream(file->source);
    if (file->endless)
        return fp8_file_add_tensor(file, arena, &tensor);
    if (options->shape) {
        shape = *options->shape;
    } else {
        uint64_t size;
        if (!fp8_source_size(file->source, &size, error))
            return false;
        if (size * 8 % tensor.dtype->bits)
            return FP8_FAIL(error,
                            "%" PRIu64 " bytes are not a whole number of %s values, so it is "
                            "truncated or --dtype is wrong",
                            size, tensor.dtype->name);
        shape.dims[0] = size * 8 / tensor.dtype->bits;
    }
    const Fp8Tensor *added = fp8_file_add_tensor(file, arena, &tensor);
    return added && fp8_source_expect(file->source, added->bytes, true, error);
}

static bool lay_out(Fp8Framing *framing, Fp8Arena *arena, Fp8File *file) {
    framing->endless = file->endless;
    return fp8_file_require_one_tensor(file, arena->error) &&
           fp8_framing_add_tensor(framing, file->tensors.items[0], arena->error);
}

const Fp8Container fp8_raw = {"raw", {".raw", ".bin"}, NULL, list, lay_out};
