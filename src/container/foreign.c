#include "container/foreign.h"

#include <inttypes.h>
#include <string.h>

#include "base/checked.h"
#include "base/json.h"

#define PICKLE                                                                                   \
    "it is a Python pickle, but no whole file of torch.save; save its weights with that, or as " \
    "safetensors"
#define GGUF                                                                            \
    "it is a GGUF file, which holds llama.cpp's own formats; use the model's original " \
    "safetensors weights"

enum { TAR_MAGIC_AT = 257 };

static const struct {
    const char *magic, *message;
} formats[] = {
    {"version https://", "it is a Git LFS pointer, not the weights; fetch them with git lfs pull"},
    {"GGUF", GGUF},
    {"lmgg", GGUF},
    {"fmgg", GGUF},
    {"tjgg", GGUF},
    {"\x80\x02\x8A\x0A", PICKLE},
    {"\x28\xB5\x2F\xFD", "it is compressed with zstd; pipe it in through zstd -dc"},
    {"\xFD\x37zXZ", "it is compressed with xz; pipe it in through xz -dc"},
    {"BZh9", "it is compressed with bzip2; pipe it in through bzip2 -dc"},
    {"\x1F\x8B\x08", "it is compressed with gzip twice; pipe it in through gzip -dc"},
    {"\x89HDF", "it is an HDF5 file; use the model's safetensors weights"},
};

static bool is_text(const uint8_t *bytes, size_t size) {
    return !memchr(bytes, 0, size);
}

bool fp8_fail_foreign(const uint8_t *head, size_t size, Fp8Error *error) {
    if (!size)
        return FP8_FAIL(error,
                        "it is empty; download it again, or check what should have written it");
    for (size_t i = 0; i < FP8_COUNT(formats); i++)
        if (strncmp((const char *)head, formats[i].magic, strlen(formats[i].magic)) == 0)
            return FP8_FAIL(error, "%s", formats[i].message);
    if (head[0] == 0x80 && size > 8 && head[1] >= 2 && head[1] <= 5 && head[8] != '{')
        return FP8_FAIL(error, PICKLE);
    if (size > TAR_MAGIC_AT && strncmp((const char *)head + TAR_MAGIC_AT, "ustar", 5) == 0)
        return FP8_FAIL(error, "it is a tar archive; unpack it, or if a very old PyTorch wrote it, "
                               "save it again with a newer one");
    const char first = (char)head[strspn((const char *)head, "\xEF\xBB\xBF \t\r\n")];
    if (is_text(head, size) && first == '<')
        return FP8_FAIL(error, "it is a saved web page (HTML), not the weights; download the file "
                               "itself, from a resolve/ link and logged in if need be");
    if (is_text(head, size) && first == '{')
        return FP8_FAIL(error, "it is JSON text, not weights; name the model's folder, or download "
                               "the file again if this is a server's error message");
    if (size > 8 && head[8] == '{')
        return FP8_FAIL(error,
                        "its safetensors header claims %" PRIu64
                        " bytes, and the limit is %d; it is damaged, so download it again",
                        fp8_load_le(head, 8), FP8_MAX_JSON_BYTES);
    if (size <= 8)
        return FP8_FAIL(error,
                        "it is truncated: %zu bytes are too short for any header; download it "
                        "again, or for raw data give --dtype",
                        size);
    return FP8_FAIL(
        error, "it is not safetensors, .npy, .npz, PyTorch's or gzip; for raw data give --dtype, "
               "and --shape if it has one");
}
