// Every member is zip64 with its CRC after the data, which is how NumPy writes to a pipe.
#include "base/checked.h"
#include "container/zip.h"

enum { ZIP64_VERSION = 45 };

static void put(Fp8Text *text, uint64_t value, int size) {
    uint8_t bytes[8];
    fp8_store_le(bytes, value, size);
    fp8_text_append(text, bytes, (size_t)size);
}

// The fields that local and central headers share, with the CRC left at zero.
static void put_common(Fp8Text *text, const char *name, uint64_t extra_size) {
    enum { HAS_DESCRIPTOR = 1 << 3, UTF8_NAME = 1 << 11, JANUARY_1980 = 0x21 };
    put(text, ZIP64_VERSION, 2);
    put(text, HAS_DESCRIPTOR | UTF8_NAME, 2);
    put(text, 0, 4); // stored, at midnight
    put(text, JANUARY_1980, 2);
    put(text, 0, 4);
    put(text, UINT64_MAX, 8); // both sizes are in the zip64 field
    put(text, strlen(name), 2);
    put(text, extra_size, 2);
}

static void put_zip64_field(Fp8Text *text, const uint64_t *values, size_t count) {
    put(text, 1, 2);
    put(text, 8 * count, 2);
    for (size_t i = 0; i < count; i++)
        put(text, values[i], 8);
}

static uint8_t *add_literal(Fp8ZipWriter *writer, Fp8Text *text) {
    uint8_t *copy = NULL;
    if (text->failed)
        (void)FP8_FAIL_MEMORY(writer->arena->error);
    else
        copy = fp8_framing_add_literal(writer->framing, writer->arena, text->bytes, text->size);
    fp8_text_free(text);
    return copy;
}

bool fp8_zip_add(Fp8ZipWriter *writer, const char *name, const Fp8Text *start, Fp8Tensor *tensor) {
    Fp8Framing *framing = writer->framing;
    Fp8Arena *arena = writer->arena;
    if (strlen(name) > UINT16_MAX)
        return FP8_FAIL_USAGE(arena->error,
                              "a tensor's name is too long for .npz: the limit is %d bytes, with "
                              "\".npy\"; write .safetensors",
                              UINT16_MAX);
    const uint64_t size = start->size + (tensor ? tensor->bytes : 0);
    const uint64_t header_offset = framing->bytes;
    Fp8Text text = {.failed = start->failed};
    put(&text, FP8_ZIP_LOCAL, 4);
    put_common(&text, name, 20);
    fp8_text_add(&text, name);
    put_zip64_field(&text, (const uint64_t[]){0, 0}, 2);
    fp8_text_append(&text, start->bytes, start->size);
    if (!add_literal(writer, &text) ||
        (tensor && !fp8_framing_add_tensor(framing, tensor, arena->error)))
        return false;

    const uint64_t end = framing->bytes;
    put(&text, FP8_ZIP_DESCRIPTOR, 8);
    put(&text, size, 8);
    put(&text, size, 8);
    uint8_t *descriptor = add_literal(writer, &text);

    Fp8Text *directory = &writer->directory;
    const size_t crc_offset = directory->size + 16;
    put(directory, FP8_ZIP_CENTRAL, 4);
    put(directory, ZIP64_VERSION, 2);
    put_common(directory, name, 28);
    put(directory, 0, 6); // no comment, disk or attributes
    put(directory, 0, 4);
    put(directory, UINT32_MAX, 4);
    fp8_text_add(directory, name);
    put_zip64_field(directory, (const uint64_t[]){size, size, header_offset}, 3);
    return descriptor && FP8_APPEND(arena, writer->crc_offsets, crc_offset) &&
           FP8_APPEND(arena, framing->checksums, (Fp8Checksum){end - size, end, {descriptor + 4}});
}

bool fp8_zip_finish(Fp8ZipWriter *writer) {
    Fp8Text *text = &writer->directory;
    const uint64_t count = writer->framing->checksums.count;
    const uint64_t size = text->size;
    const uint64_t offset = writer->framing->bytes;
    // An empty archive must start with the plain end record, or NumPy does not recognise it.
    if (count) {
        put(text, FP8_ZIP_END64, 4);
        put(text, 44, 8);
        put(text, ZIP64_VERSION << 16 | ZIP64_VERSION, 4);
        put(text, 0, 8);
        put(text, count, 8);
        put(text, count, 8);
        put(text, size, 8);
        put(text, offset, 8);
        put(text, FP8_ZIP_LOCATOR, 8);
        put(text, offset + size, 8);
        put(text, 1, 4);
    }
    put(text, FP8_ZIP_END, 8);
    put(text, fp8_min(count, UINT16_MAX), 2);
    put(text, fp8_min(count, UINT16_MAX), 2);
    put(text, fp8_min(size, UINT32_MAX), 4);
    put(text, fp8_min(offset, UINT32_MAX), 4);
    put(text, 0, 2);
    uint8_t *directory = add_literal(writer, text);
    for (size_t i = 0; directory && i < count; i++)
        writer->framing->checksums.items[i].places[1] = directory + writer->crc_offsets.items[i];
    return directory;
}
