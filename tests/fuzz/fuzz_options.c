// The input is a command line, an argument a line, run beside a few small files.
#include <ctype.h>
#include <string.h>

#include "command/options.h"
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

static bool parses(int count, const char **arguments) {
    Fp8Error error = {0};
    Fp8Arena arena = {.error = &error};
    Fp8Settings settings = {0};
    Fp8Intent intent;
    const Fp8Strings words = {.items = arguments, .count = (size_t)count};
    const bool ok = fp8_parse_arguments(&settings, &intent, &arena, &words);
    fp8_arena_free(&arena);
    return ok;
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

    // Most lines are misuse, and a few of those are enough to see how a job reports it.
    if (!parses(count, arguments) && size % 8)
        return 0;
    fuzz_clear();
    fuzz_copy_fixture("a", "wide.safetensors");
    fuzz_copy_fixture("q", "quantized.safetensors");
    fuzz_copy_fixture("r", "values.raw");
    fuzz_copy_fixture("m", "wide");
    fuzz_copy_fixture("l", "lora");
    fuzz_run_arguments(count, arguments);
    return 0;
}
