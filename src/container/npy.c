#include "container/npy_order.h"

static bool probe(const uint8_t *head, size_t size) {
    return size >= 6 && memcmp(head, FP8_NPY_MAGIC, 6) == 0;
}

static bool list(Fp8File *file, Fp8Arena *arena, const Fp8ReadOptions *options) {
    Fp8Error *error = arena->error;
    uint8_t prefix[FP8_NPY_PREFIX_BYTES];
    size_t data_offset;
    if (!fp8_source_read(file->source, prefix, sizeof prefix, 0, true, error) ||
        !fp8_npy_data_offset(&data_offset, prefix, error))
        return false;
    uint8_t *bytes = FP8_NEW(arena, uint8_t, data_offset + 1);
    Fp8NpyHeader header;
    if (!bytes || !fp8_source_read(file->source, bytes, data_offset, 0, false, error) ||
        !fp8_npy_parse(&header, bytes, options->dtype, error))
        return false;
    if (options->dtype && options->dtype != header.dtype && !options->describes_if_needed)
        return FP8_FAIL_USAGE(error,
                              "it holds %s, and --dtype %s can only name an opaque or unsigned "
                              "type of that size; use --to to name the output's type",
                              header.dtype->name, options->dtype->name);
    file->lone = true;
    const Fp8Tensor *tensor = fp8_file_add_tensor(file, arena,
                                                  &(Fp8Tensor){.name = FP8_LONE_NAME,
                                                               .dtype = header.dtype,
                                                               .shape = &header.shape,
                                                               .offset = data_offset});
    return tensor && fp8_source_expect(file->source, data_offset + tensor->bytes, false, error) &&
           (options->need == FP8_NEED_HEADERS || fp8_npy_normalise(file, &header, error));
}

static bool lay_out(Fp8Framing *framing, Fp8Arena *arena, Fp8File *file) {
    Fp8Text header = {0};
    const bool ok = fp8_file_require_one_tensor(file, arena->error) &&
                    fp8_npy_write_header(&header, file->tensors.items[0], arena->error) &&
                    fp8_framing_add_literal(framing, arena, header.bytes, header.size) &&
                    fp8_framing_add_tensor(framing, file->tensors.items[0], arena->error);
    fp8_text_free(&header);
    return ok;
}

const Fp8Container fp8_npy = {"npy", {".npy"}, probe, list, lay_out};
