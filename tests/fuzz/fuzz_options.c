// The input is a command line, an argument a line, run beside a few small files.
#include <ctype.h>
#include <string.h>

#include "harness.h"

enum { MAX_ARGUMENTS = 24, MAX_BYTES = 512 };

// A slash stays only after a digit, for --part, so no argument names a path outside the folder.
static bool stays_inside(const char *text) {
    for (const char *slash = text; (slash = strchr(slash, '/')); slash++) {
        if (slash == text || !isdigit((unsigned char)slash[-1]))
            return false;
    }
    return !strstr(text, "..");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char text[MAX_BYTES + 1] = {0};
    memcpy(text, data, size < MAX_BYTES ? size : MAX_BYTES);
    if (!stays_inside(text))
        return 0;
    const char *arguments[MAX_ARGUMENTS];
    int count = 0;
    for (char *rest = text; rest && count < MAX_ARGUMENTS;)
        arguments[count++] = strsep(&rest, "\n");

    fuzz_clear();
    fuzz_copy_fixture("a", "wide.safetensors");
    fuzz_copy_fixture("q", "quantized.safetensors");
    fuzz_copy_fixture("r", "values.raw");
    fuzz_copy_fixture("m", "wide");
    fuzz_run_arguments(count, arguments);
    return 0;
}
